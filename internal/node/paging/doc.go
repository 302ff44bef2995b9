// Package paging has the kernel's side of a doze: a pod's cgroup, the node's swap, and the pages that a wake needs.
//
// It works on cgroup v1 and v2, and whatever the runtime. It freezes nothing, so a page that is needed simply faults back in.
package paging
