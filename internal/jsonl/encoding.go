package jsonl

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"unicode/utf16"
	"unicode/utf8"

	"golang.org/x/text/transform"
)

var errBadUTF16 = errors.New("the input is UTF-16 with half a character; it is damaged or cut short")

// detectEncoding switches to decoding UTF-16, which Windows PowerShell writes,
// if the input starts with its byte-order mark.
func (r *Reader) detectEncoding() error {
	// One byte first, so that a short line from a slow pipe is not held up.
	start, err := r.input.Peek(1)
	if err == nil && start[0] >= 0xfe {
		start, err = r.input.Peek(2)
	}
	if err != nil && (len(start) == 0 || !errors.Is(err, io.EOF)) {
		return err
	}
	var decoder utf16Decoder
	switch string(start) {
	case "\xff\xfe":
		decoder.order = binary.LittleEndian
	case "\xfe\xff":
		decoder.order = binary.BigEndian
	default:
		return nil
	}
	r.input = bufio.NewReaderSize(transform.NewReader(r.input, decoder), readBufferBytes)
	return nil
}

// utf16Decoder fails where the usual one would put U+FFFD, and so change a message.
type utf16Decoder struct {
	transform.NopResetter
	order binary.ByteOrder
}

func (d utf16Decoder) Transform(dst, src []byte, atEOF bool) (written, read int, err error) {
	for len(src)-read >= 2 {
		char, size := rune(d.order.Uint16(src[read:])), 2
		if utf16.IsSurrogate(char) {
			if size = 4; len(src)-read < size {
				break
			}
			if char = utf16.DecodeRune(char, rune(d.order.Uint16(src[read+2:]))); char == utf8.RuneError {
				return written, read, errBadUTF16
			}
		}
		if len(dst)-written < utf8.RuneLen(char) {
			return written, read, transform.ErrShortDst
		}
		written += utf8.EncodeRune(dst[written:], char)
		read += size
	}
	switch {
	case read == len(src):
		return written, read, nil
	case atEOF:
		return written, read, errBadUTF16
	}
	return written, read, transform.ErrShortSrc
}

// checkFirstLine refuses input that would be split in the wrong places, going
// by its first line that is not blank.
func checkFirstLine(line []byte) error {
	switch {
	case bytes.HasPrefix(line, []byte("\x1f\x8b")), bytes.HasPrefix(line, []byte("PK\x03\x04")):
		return errors.New("the input is a gzip or zip file; unpack it first")
	case bytes.IndexByte(line[:min(len(line), 2)], 0) >= 0:
		return errors.New("the input looks like UTF-32, or UTF-16 without a byte-order mark; save it as UTF-8")
	case bytes.IndexByte(line, '\r') >= 0:
		return errors.New("the input's lines end in CR alone; save it with LF or CRLF")
	}
	return nil
}
