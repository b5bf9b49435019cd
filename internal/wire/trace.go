package wire

import "cmp"

// Limits on a trace.
const (
	MaxTraced            = 100
	MaxTracedPayloadSize = 64 << 10
)

// CheckTrace holds a request to every rule, in the client and in the broker.
func CheckTrace(r *TraceRequest) *Error {
	switch {
	case r.GetTerm()+r.GetId()+r.GetKey()+r.GetSubKey() == "":
		return Errorf(Code_CODE_INVALID, "a trace needs a term, an ID, a key or a sub-key to look for")
	case r.GetLimit() < 1 || r.GetLimit() > MaxTraced:
		return Errorf(Code_CODE_INVALID, "the limit is %d; it must be from 1 to %d", r.GetLimit(), MaxTraced)
	case r.GetPayloadBytes() > MaxTracedPayloadSize:
		return Errorf(Code_CODE_INVALID, "a trace shows at most %d bytes of a payload, not %d", MaxTracedPayloadSize, r.GetPayloadBytes())
	case r.GetGroup() != "":
		if err := CheckName("group", r.GetGroup()); err != nil {
			return err
		}
	}
	return cmp.Or(checkText("term", []byte(r.GetTerm())), checkText("ID", []byte(r.GetId())),
		checkText("key", []byte(r.GetKey())), checkText("sub-key", []byte(r.GetSubKey())))
}

// Compare is negative if p comes first.
func (p *Place) Compare(other *Place) int {
	return cmp.Or(cmp.Compare(p.GetTime(), other.GetTime()), cmp.Compare(p.GetOffset(), other.GetOffset()))
}
