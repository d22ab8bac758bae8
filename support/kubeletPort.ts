/** A shell condition: whether something listens on the kubelet's port, 10250. */
export const KUBELET_LISTENS = "grep -qsE ':280A [0-9A-F:]+ 0A ' /proc/net/tcp /proc/net/tcp6";
