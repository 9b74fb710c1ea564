/* The texts of both runtimes. Each runtime.asm includes this at its end. */

	.macro reason errno, text
	.byte \errno
	.asciz ": \text"
	.endm
reasons:
	reason EPERM, "operation not permitted"
	reason ENOENT, "its folder can't be made"
	reason EACCES, "permission denied"
	reason ENOTDIR, "part of its path is not a folder"
	reason EFBIG, "it is larger than ulimit -f allows"
	reason ENOSPC, "no space left on device"
	reason EROFS, "read-only file system"
	reason ENAMETOOLONG, "file name too long"
	reason EBADMSG, "it is damaged or another build's, so delete it"
	reason EDQUOT, "disk quota exceeded"
	reason 0, "errno "

warning_start:	.asciz "postlink: warning: cannot write counters to "
warning_end:	.asciz "; this run is not counted\n"
variable:	.ascii "POSTLINK_COUNTERS="
variable_end:
proc_environ:	.asciz "/proc/self/environ"
proc_maps:	.asciz "/proc/self/maps"
