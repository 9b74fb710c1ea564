package amd64

// OperandWindow is the number of bytes, from a relocation's S + A on, among which its field's true target lies.
// A relative field counts from the end of its instruction, which is up to eight bytes
// after the field's start: `movl $1, x(%rip)` has the relocation x-8.
const OperandWindow = 9
