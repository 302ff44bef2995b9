// Package devenvs has the devenv commands, and builds the kubeconfigs that they hand out.
package devenvs
