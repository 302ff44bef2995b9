// Package environments has the env commands.
package environments
