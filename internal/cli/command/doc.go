// Package command has what all commands share: the session, the connection to the cluster, arguments, waiting and
// output.
package command
