package jsonl

import (
	"bufio"
	"bytes"
	"errors"
	"io"

	"golang.org/x/text/encoding/unicode"
)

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
	if mark := string(start); mark == "\xff\xfe" || mark == "\xfe\xff" {
		decoder := unicode.UTF16(unicode.LittleEndian, unicode.ExpectBOM).NewDecoder()
		r.input = bufio.NewReaderSize(decoder.Reader(r.input), readBufferBytes)
	}
	return nil
}

// checkFirstLine refuses input that would be split in the wrong places.
// terminated tells whether a line feed ended the line.
func checkFirstLine(line []byte, terminated bool) error {
	switch {
	case bytes.HasPrefix(line, []byte("\x1f\x8b")), bytes.HasPrefix(line, []byte("PK\x03\x04")):
		return errors.New("the input is a gzip or zip file; unpack it first")
	case bytes.IndexByte(line[:min(len(line), 2)], 0) >= 0:
		return errors.New("the input looks like UTF-32, or UTF-16 without a byte-order mark; save it as UTF-8")
	case !terminated && bytes.IndexByte(line, '\r') >= 0:
		return errors.New("the input's lines end in CR alone; save it with LF or CRLF")
	}
	return nil
}
