// Package objects has the commands that work on any kind that sleeps: get, status, logs, connect, console and the power verbs.
package objects
