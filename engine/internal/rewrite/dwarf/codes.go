package dwarf

// The numbers are those of DWARF 5, chapter 7, and of GNU's extensions to DWARF 4.

const (
	unitCompile   = 1
	unitType      = 2
	unitPartial   = 3
	unitSplitType = 6
)

const (
	tagClass            = 0x02
	tagEnumeration      = 0x04
	tagParameter        = 0x05
	tagLexicalBlock     = 0x0b
	tagMember           = 0x0d
	tagCompileUnit      = 0x11
	tagStructure        = 0x13
	tagUnion            = 0x17
	tagEllipsis         = 0x18
	tagInlined          = 0x1d
	tagModule           = 0x1e
	tagSubrange         = 0x21
	tagEnumerator       = 0x28
	tagSubprogram       = 0x2e
	tagVariable         = 0x34
	tagNamespace        = 0x39
	tagPartialUnit      = 0x3c
	tagCallSite         = 0x48
	tagGNUParameterPack = 0x4108
	tagGNUCallSite      = 0x4109
)

const (
	atSibling                = 0x01
	atLocation               = 0x02
	atName                   = 0x03
	atByteSize               = 0x0b
	atBitOffset              = 0x0c
	atBitSize                = 0x0d
	atStmtList               = 0x10
	atLowPC                  = 0x11
	atHighPC                 = 0x12
	atLanguage               = 0x13
	atStringLength           = 0x19
	atCompDir                = 0x1b
	atConstValue             = 0x1c
	atContainingType         = 0x1d
	atInline                 = 0x20
	atLowerBound             = 0x22
	atPrototyped             = 0x27
	atReturnAddr             = 0x2a
	atStartScope             = 0x2c
	atUpperBound             = 0x2f
	atAbstractOrigin         = 0x31
	atArtificial             = 0x34
	atCount                  = 0x37
	atMemberLocation         = 0x38
	atDeclColumn             = 0x39
	atDeclFile               = 0x3a
	atDeclLine               = 0x3b
	atDeclaration            = 0x3c
	atEncoding               = 0x3e
	atExternal               = 0x3f
	atFrameBase              = 0x40
	atSegment                = 0x46
	atSpecification          = 0x47
	atStaticLink             = 0x48
	atType                   = 0x49
	atUseLocation            = 0x4a
	atVtableLocation         = 0x4d
	atEntryPC                = 0x52
	atRanges                 = 0x55
	atTrampoline             = 0x56
	atCallColumn             = 0x57
	atCallFile               = 0x58
	atCallLine               = 0x59
	atObjectPointer          = 0x64
	atSignature              = 0x69
	atMainSubprogram         = 0x6a
	atDataBitOffset          = 0x6b
	atLinkageName            = 0x6e
	atStrOffsetsBase         = 0x72
	atAddrBase               = 0x73
	atRnglistsBase           = 0x74
	atDwoName                = 0x76
	atMacros                 = 0x79
	atCallReturnPC           = 0x7d
	atCallPC                 = 0x81
	atLoclistsBase           = 0x8c
	atMIPSLinkageName        = 0x2007
	atGNUVector              = 0x2107
	atGNUCallValue           = 0x2111
	atGNUCallTargetClobbered = 0x2114
	atGNUMacros              = 0x2119
	atGNUDwoName             = 0x2130
	atGNUDwoID               = 0x2131
	atGNURangesBase          = 0x2132
	atGNUAddrBase            = 0x2133
	atGNULocationView        = 0x2137
	atGNUEntryView           = 0x2138
)

const (
	formAddr          = 0x01
	formBlock2        = 0x03
	formBlock4        = 0x04
	formData2         = 0x05
	formData4         = 0x06
	formData8         = 0x07
	formString        = 0x08
	formBlock         = 0x09
	formBlock1        = 0x0a
	formData1         = 0x0b
	formFlag          = 0x0c
	formSdata         = 0x0d
	formStrp          = 0x0e
	formUdata         = 0x0f
	formRefAddr       = 0x10
	formRef1          = 0x11
	formRef2          = 0x12
	formRef4          = 0x13
	formRef8          = 0x14
	formRefUdata      = 0x15
	formIndirect      = 0x16
	formSecOffset     = 0x17
	formExprloc       = 0x18
	formFlagPresent   = 0x19
	formStrx          = 0x1a
	formAddrx         = 0x1b
	formRefSup4       = 0x1c
	formStrpSup       = 0x1d
	formData16        = 0x1e
	formLineStrp      = 0x1f
	formRefSig8       = 0x20
	formImplicitConst = 0x21
	formLoclistx      = 0x22
	formRnglistx      = 0x23
	formRefSup8       = 0x24
	formStrx1         = 0x25
	formStrx4         = 0x28
	formAddrx1        = 0x29
	formAddrx4        = 0x2c
	formGNUAddrIndex  = 0x1f01
	formGNUStrIndex   = 0x1f02
	formGNURefAlt     = 0x1f20
	formGNUStrpAlt    = 0x1f21
)

const (
	opAddr               = 0x03
	opBranch             = 0x28
	opSkip               = 0x2f
	opLit0               = 0x30
	opReg0               = 0x50
	opBreg0              = 0x70
	opRegx               = 0x90
	opFbreg              = 0x91
	opBregx              = 0x92
	opCall2              = 0x98
	opCall4              = 0x99
	opCallRef            = 0x9a
	opFormTLSAddress     = 0x9b
	opFrameCFA           = 0x9c
	opStackValue         = 0x9f
	opImplicitPointer    = 0xa0
	opAddrx              = 0xa1
	opConstx             = 0xa2
	opEntryValue         = 0xa3
	opConstType          = 0xa4
	opRegvalType         = 0xa5
	opDerefType          = 0xa6
	opXderefType         = 0xa7
	opConvert            = 0xa8
	opReinterpret        = 0xa9
	opGNUPushTLS         = 0xe0
	opGNUImplicitPointer = 0xf2
	opGNUEntryValue      = 0xf3
	opGNUConstType       = 0xf4
	opGNURegvalType      = 0xf5
	opGNUDerefType       = 0xf6
	opGNUConvert         = 0xf7
	opGNUReinterpret     = 0xf9
	opGNUParameterRef    = 0xfa
	opGNUAddrIndex       = 0xfb
	opGNUConstIndex      = 0xfc
	opGNUVariableValue   = 0xfd
)

// The kinds of entry in a location list. Range lists lack listDefault, and number the later kinds one lower.
const (
	listEnd = iota
	listBaseIndex
	listIndexIndex
	listIndexLength
	listOffsetPair
	listDefault
	listBase
	listStartEnd
	listStartLength
)

const (
	languageC89  = 0x01
	languageC    = 0x02
	languageC99  = 0x0c
	languageRust = 0x1c
	languageC11  = 0x1d
	languageC17  = 0x2c
)

const addressSize = 8
