// Package process finds the processes that a command leaves behind, so that they can be stopped.
package process

// An Entry describes a live process.
type Entry struct{ ID, Parent, Session int }
