package journal

import (
	"fmt"

	"google.golang.org/protobuf/proto"
)

// Encode puts a checkpoint's chunk or a catalog entry in an envelope, and
// returns its checksum too.
func Encode(m proto.Message) (data []byte, checksum uint64) {
	data = marshal(proto.MarshalOptions{}, make([]byte, envelopeBytes), m)
	return data, sealEnvelope(data)
}

// Decode is the reverse of Encode. key names the value in errors.
func Decode(key string, data []byte, m proto.Message) (checksum uint64, err error) {
	what := fmt.Sprintf("the value of %q", key)
	body, checksum, err := openEnvelope(what, data)
	if err != nil {
		return 0, err
	}
	if err := proto.Unmarshal(body, m); err != nil {
		return 0, Corruptf("%s: %v", what, err)
	}
	return checksum, nil
}
