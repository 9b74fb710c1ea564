//go:build !linux

package heap

func adviseHugePages(int) bool { return false }
