export { auth, compute } from "@googleapis/compute";
