// Package journal is the format of what a partition stores: batches, the chunks
// of a checkpoint, and the index of a segment. It does no I/O.
package journal

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/cespare/xxhash/v2"
	"google.golang.org/protobuf/proto"
)

var (
	// ErrCorrupt marks stored bytes that fail their checks.
	ErrCorrupt = errors.New("stored data is corrupt")
	// ErrNewerFormat marks stored bytes that only a later version can read.
	ErrNewerFormat = errors.New("written by a newer version of LaneMQ")
)

// Corruptf returns an error that matches ErrCorrupt.
func Corruptf(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrCorrupt, fmt.Sprintf(format, args...))
}

// Every stored value starts with an envelope: the XXH64 of all that follows
// it, then the version. Later versions keep these two, which is how a flipped
// bit is told from a newer format.
const (
	version       = 1
	checksumBytes = 8
	envelopeBytes = checksumBytes + 1
)

var le = binary.LittleEndian

func sealEnvelope(data []byte) uint64 {
	data[checksumBytes] = version
	sum := xxhash.Sum64(data[checksumBytes:])
	le.PutUint64(data, sum)
	return sum
}

func openEnvelope(what string, data []byte) (body []byte, sum uint64, err error) {
	if len(data) < envelopeBytes || le.Uint64(data) != xxhash.Sum64(data[checksumBytes:]) {
		return nil, 0, Corruptf("%s does not match its checksum", what)
	}
	if v := data[checksumBytes]; v != version {
		return nil, 0, fmt.Errorf("%s has format %d, and this version reads %d: %w", what, v, version, ErrNewerFormat)
	}
	return data[envelopeBytes:], le.Uint64(data), nil
}

// Header says where a batch belongs.
type Header struct {
	Partition uint64
	Epoch     uint64
	// Sequence counts a partition's batches from 1.
	Sequence uint64
	// Previous is the checksum of the batch before, or 0 for the first. It is
	// stored, not only hashed in, because retention leaves holes in a journal.
	Previous    uint64
	FirstOffset uint64
	Time        int64
}

// A batch is laid out as:
//
//	envelope
//	Header                                   six 64-bit numbers
//	message count, and the bytes of the
//	messages, the records and the filter     four 32-bit numbers
//	messages                                 each after its 32-bit length
//	records                                  a protobuf Records
//	filter                                   room for a search aid; readers may skip it
const (
	countsAt    = envelopeBytes + 6*8
	headerBytes = countsAt + 4*4
	lengthBytes = 4
)

// Batch is one write to a journal. It never changes, so any goroutine may read it.
type Batch struct {
	Header
	Checksum uint64
	// Data is the batch as it is stored.
	Data []byte

	starts  []uint32 // of each message's length
	records []byte
}

// Count is the number of messages.
func (b *Batch) Count() int { return len(b.starts) }

// NextOffset is the offset after the last message.
func (b *Batch) NextOffset() uint64 { return b.FirstOffset + uint64(len(b.starts)) }

// Message returns the serialized message at one of the batch's offsets, as a slice of Data.
func (b *Batch) Message(offset uint64) []byte {
	data := b.Data[b.starts[offset-b.FirstOffset]:]
	return data[lengthBytes:][:le.Uint32(data)]
}

// Records decodes the records. Reading messages does not need them.
func (b *Batch) Records() ([]*Record, error) {
	var records Records
	if err := proto.Unmarshal(b.records, &records); err != nil {
		return nil, Corruptf("the records of batch %d: %v", b.Sequence, err)
	}
	return records.GetRecords(), nil
}

// DecodeBatch checks data and reads it in place.
func DecodeBatch(data []byte) (*Batch, error) {
	body, sum, err := openEnvelope("a batch", data)
	if err != nil {
		return nil, err
	}
	if len(data) < headerBytes {
		return nil, Corruptf("a batch is shorter than its header")
	}
	b := &Batch{Data: data, Checksum: sum, Header: Header{
		Partition: le.Uint64(body), Epoch: le.Uint64(body[8:]), Sequence: le.Uint64(body[16:]),
		Previous: le.Uint64(body[24:]), FirstOffset: le.Uint64(body[32:]), Time: int64(le.Uint64(body[40:])),
	}}
	number := func(i int) uint64 { return uint64(le.Uint32(data[countsAt+4*i:])) }
	count, messagesEnd := number(0), headerBytes+number(1)
	recordsEnd := messagesEnd + number(2)
	if recordsEnd+number(3) != uint64(len(data)) || count*lengthBytes > number(1) {
		return nil, Corruptf("the parts of batch %d do not add up", b.Sequence)
	}
	b.records, b.starts = data[messagesEnd:recordsEnd], make([]uint32, 0, count)
	at := uint64(headerBytes)
	for at+lengthBytes <= messagesEnd {
		b.starts = append(b.starts, uint32(at))
		at += lengthBytes + uint64(le.Uint32(data[at:]))
	}
	if at != messagesEnd || uint64(len(b.starts)) != count {
		return nil, Corruptf("the messages of batch %d do not add up", b.Sequence)
	}
	return b, nil
}

// Builder collects the next batch. Its zero value is empty.
type Builder struct {
	messages     [][]byte
	messageBytes int
	records      []*Record
}

// AddMessages keeps the slices until Seal.
func (b *Builder) AddMessages(messages [][]byte) {
	b.messages = append(b.messages, messages...)
	for _, message := range messages {
		b.messageBytes += lengthBytes + len(message)
	}
}

// AddRecord keeps the record, which must not change, until Seal.
func (b *Builder) AddRecord(record *Record) { b.records = append(b.records, record) }

// Empty reports whether there is nothing to seal.
func (b *Builder) Empty() bool { return len(b.records) == 0 }

// Latest returns the last n messages so far.
func (b *Builder) Latest(n int) [][]byte { return b.messages[len(b.messages)-n:] }

// MessageBytes is the size of the messages so far.
func (b *Builder) MessageBytes() int { return b.messageBytes }

// Seal returns the batch and empties the builder.
func (b *Builder) Seal(h Header) *Batch {
	records := &Records{Records: b.records}
	recordBytes := proto.Size(records)
	data := make([]byte, envelopeBytes, headerBytes+b.messageBytes+recordBytes)
	for _, n := range [...]uint64{h.Partition, h.Epoch, h.Sequence, h.Previous, h.FirstOffset, uint64(h.Time)} {
		data = le.AppendUint64(data, n)
	}
	for _, n := range [...]int{len(b.messages), b.messageBytes, recordBytes, 0} {
		data = le.AppendUint32(data, uint32(n))
	}
	starts := make([]uint32, len(b.messages))
	for i, message := range b.messages {
		starts[i] = uint32(len(data))
		data = append(le.AppendUint32(data, uint32(len(message))), message...)
	}
	data = marshal(proto.MarshalOptions{UseCachedSize: true}, data, records)

	clear(b.messages)
	clear(b.records)
	*b = Builder{messages: b.messages[:0], records: b.records[:0]}
	return &Batch{Header: h, Checksum: sealEnvelope(data), Data: data, starts: starts, records: data[len(data)-recordBytes:]}
}

// marshal can fail only on a string that is not UTF-8, and every string that
// reaches a journal has been checked.
func marshal(options proto.MarshalOptions, data []byte, m proto.Message) []byte {
	data, err := options.MarshalAppend(data, m)
	if err != nil {
		panic(fmt.Sprintf("journal: encoding %T: %v", m, err))
	}
	return data
}
