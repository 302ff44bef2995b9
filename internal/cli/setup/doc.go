// Package setup has the commands that install and check Dormouse, build its images, and run the local cluster.
package setup
