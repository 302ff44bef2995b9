// Package servers has the entry points of Dormouse's servers, which pods and hosts run.
package servers
