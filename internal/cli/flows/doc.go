// Package flows has the flow commands.
package flows
