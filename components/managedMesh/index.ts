export { ManagedMesh } from "./managedMesh.js";
