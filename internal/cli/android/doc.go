// Package android has the android and task commands.
package android
