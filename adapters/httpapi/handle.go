package httpapi

import (
	"encoding/base64"
	"encoding/binary"
	"hash/crc32"
	"strconv"
	"strings"

	"github.com/google/uuid"

	"github.com/lanemq/lanemq"
)

// maxHandleBytes keeps a handle within the request line that proxies commonly allow.
const maxHandleBytes = 6 << 10

// toHandle writes down all that a decision needs: the ID, and then for each
// topic " NAME,INDEX,INDEX". A checksum ends it, because a handle that was cut
// short would decide only some of the partitions.
func toHandle(tx *lanemq.Transaction) string {
	var topics []string
	indexes := map[string]string{}
	for _, p := range tx.Partitions {
		if indexes[p.Topic] == "" {
			topics = append(topics, p.Topic)
		}
		indexes[p.Topic] += "," + strconv.Itoa(p.Index)
	}
	data := append([]byte{}, tx.ID[:]...)
	for _, topic := range topics {
		data = append(data, " "+topic+indexes[topic]...)
	}
	return base64.RawURLEncoding.EncodeToString(binary.BigEndian.AppendUint32(data, crc32.ChecksumIEEE(data)))
}

func parseHandle(handle string) (*lanemq.Transaction, error) {
	bad := problemf(invalid, "the handle is not one that a node gave; pass it on whole and unchanged")
	data, err := base64.RawURLEncoding.DecodeString(handle)
	if err != nil || len(handle) > maxHandleBytes || len(data) < len(uuid.Nil)+crc32.Size {
		return nil, bad
	}
	tx := &lanemq.Transaction{ID: uuid.UUID(data)}
	for topic := range strings.FieldsSeq(string(data[len(uuid.Nil) : len(data)-crc32.Size])) {
		name, indexes, _ := strings.Cut(topic, ",")
		for text := range strings.SplitSeq(indexes, ",") {
			index, err := strconv.ParseUint(text, 10, 16)
			if err != nil {
				return nil, bad
			}
			tx.Partitions = append(tx.Partitions, lanemq.Partition{Topic: name, Index: int(index)})
		}
	}
	if len(tx.Partitions) == 0 || toHandle(tx) != handle {
		return nil, bad
	}
	return tx, nil
}
