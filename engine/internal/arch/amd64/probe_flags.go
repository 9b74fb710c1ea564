package amd64

// CountingChanges reports whether a probe that counts would change any of the flags, and so must save
// them. It counts with INC, which changes all but the carry.
func CountingChanges(flags FlagSet) bool { return flags&^CF != 0 }
