export { ManagedMesh, type ManagedMeshArgs } from "./managedMesh.js";
