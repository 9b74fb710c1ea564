package dwarf

// spec is an abbreviation's declaration of one attribute.
type spec struct {
	name, form uint16
	// width is the size of the value, or one of the constants below.
	width int8
	role  role
	// constant is the value itself, for DW_FORM_implicit_const.
	constant int64
}

// role says how a rewrite affects an attribute.
type role uint8

const (
	isConstant role = iota
	// isReference names an entry of the same unit, and isInfoReference one of any unit in .debug_info.
	isReference
	isInfoReference
	isAddress
	isExpression
	isRangeList
	isLocationList
	// isCodeOffset counts from the start of a scope.
	isCodeOffset
)

const (
	widthLEB   = -1
	widthOther = -2
)

func (enc encoding) spec(name, form uint16) spec {
	s := spec{name: name, form: form, width: widthOther}
	switch form {
	case formFlagPresent, formImplicitConst:
		s.width = 0
	case formData1, formFlag, formRef1:
		s.width = 1
	case formData2, formRef2:
		s.width = 2
	case formData4, formRef4, formRefSup4:
		s.width = 4
	case formAddr, formData8, formRef8, formRefSig8, formRefSup8:
		s.width = 8
	case formStrx1, formStrx1 + 1, formStrx1 + 2, formStrx4, formAddrx1, formAddrx1 + 1, formAddrx1 + 2, formAddrx4:
		s.width = int8(form-formStrx1)%4 + 1
	case formStrp, formSecOffset, formStrpSup, formLineStrp, formGNURefAlt, formGNUStrpAlt, formRefAddr:
		s.width = int8(enc.offsetSize)
		if form == formRefAddr && enc.version == 2 {
			s.width = addressSize
		}
	case formSdata, formUdata, formRefUdata, formStrx, formAddrx, formLoclistx, formRnglistx, formGNUAddrIndex, formGNUStrIndex:
		s.width = widthLEB
	}
	switch {
	case form >= formRef1 && form <= formRefUdata:
		s.role = isReference
	case form == formRefAddr:
		s.role = isInfoReference
	case form == formAddr || s.isIndexedAddress():
		s.role = isAddress
	case s.holdsExpression():
		s.role = isExpression
	case name == atRanges:
		s.role = isRangeList
	case s.namesLocationList(enc):
		s.role = isLocationList
	case name == atStartScope || name == atEntryPC:
		s.role = isCodeOffset
	}
	return s
}

// offsetSpec declares an attribute that points into another section.
func (enc encoding) offsetSpec(name uint16) spec {
	switch {
	case enc.version >= 4:
		return enc.spec(name, formSecOffset)
	case enc.offsetSize == 4:
		return enc.spec(name, formData4)
	}
	return enc.spec(name, formData8)
}

func (s *spec) isIndexedAddress() bool {
	return s.form == formAddrx || s.form == formGNUAddrIndex || s.form >= formAddrx1 && s.form <= formAddrx4
}

func (s *spec) isIndexedString() bool {
	return s.form == formStrx || s.form == formGNUStrIndex || s.form >= formStrx1 && s.form <= formStrx4
}

func (s *spec) namesLocation() bool {
	switch s.name {
	case atLocation, atStringLength, atReturnAddr, atMemberLocation, atFrameBase, atSegment, atStaticLink, atUseLocation, atVtableLocation:
		return true
	}
	return false
}

func (s *spec) namesLocationList(enc encoding) bool {
	return s.form == formLoclistx || s.namesLocation() && (s.form == formSecOffset || enc.version < 4 && (s.form == formData4 || s.form == formData8))
}

func (s *spec) holdsExpression() bool {
	switch s.form {
	case formBlock, formBlock1, formBlock2, formBlock4:
		// Before DWARF 4, only the name tells an expression from other bytes.
		return s.namesLocation() || s.name == atLowerBound || s.name == atUpperBound || s.name == atCount ||
			s.name >= atGNUCallValue && s.name <= atGNUCallTargetClobbered
	}
	return s.form == formExprloc
}
