// Package manifests has the commands that read or print manifests: adopt, import and validate.
package manifests
