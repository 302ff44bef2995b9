// Package demo has the demo command, which shows one family at work on the local cluster.
package demo
