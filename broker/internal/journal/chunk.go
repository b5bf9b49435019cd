package journal

import (
	"fmt"

	"google.golang.org/protobuf/proto"
)

// EncodeChunk returns a checkpoint's chunk as it is stored, and its checksum.
func EncodeChunk(m *Chunk) (data []byte, checksum uint64) {
	data = marshal(proto.MarshalOptions{}, make([]byte, envelopeBytes), m)
	return data, sealEnvelope(data)
}

// DecodeChunk is the reverse of EncodeChunk. key names the chunk in errors.
func DecodeChunk(key string, data []byte, m *Chunk) (checksum uint64, err error) {
	what := fmt.Sprintf("the checkpoint's chunk %q", key)
	body, checksum, err := openEnvelope(what, data)
	if err != nil {
		return 0, err
	}
	if err := proto.Unmarshal(body, m); err != nil {
		return 0, Corruptf("%s: %v", what, err)
	}
	return checksum, nil
}

// Check tests the checksum and the format of a batch or a chunk of any kind.
func Check(what string, data []byte) error {
	_, _, err := openEnvelope(what, data)
	return err
}
