// Package jsonl reads files of one record a line, as people save them.
package jsonl

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
)

const readBufferBytes = 64 << 10

var utf8Mark = []byte("\xef\xbb\xbf")

// Reader splits its input into lines. It never waits for more input than the
// line that it is asked for.
type Reader struct {
	input    *bufio.Reader
	maxBytes int
	number   int
	started  bool // a line that is not blank has been seen
	ended    bool // a terminal would wait for more after its end of file
}

// NewReader returns a reader that refuses a line of more than maxBytes.
func NewReader(input io.Reader, maxBytes int) *Reader {
	return &Reader{input: bufio.NewReaderSize(input, readBufferBytes), maxBytes: maxBytes}
}

// Line is the number, from 1, of the line that Next last returned or failed on.
func (r *Reader) Line() int { return r.number }

// Next returns the next line that is not blank, in UTF-8 if the input is
// UTF-16, less its line ending and byte-order mark. The caller may keep it.
// At the end of the input the error is [io.EOF].
func (r *Reader) Next() ([]byte, error) {
	for !r.ended {
		if r.number++; r.number == 1 {
			if err := r.detectEncoding(); err != nil {
				return nil, err
			}
		}
		line, err := r.readLine()
		if err != nil || !isBlank(line) {
			return line, err
		}
	}
	return nil, io.EOF
}

func (r *Reader) readLine() ([]byte, error) {
	var line []byte
	err := bufio.ErrBufferFull
	for errors.Is(err, bufio.ErrBufferFull) && len(line) <= r.maxBytes+len(utf8Mark)+len("\r") {
		var part []byte
		part, err = r.input.ReadSlice('\n')
		line = append(line, part...)
	}
	r.ended = errors.Is(err, io.EOF)
	if err != nil && !r.ended && !errors.Is(err, bufio.ErrBufferFull) {
		return nil, err
	}
	// Files that were joined with cat have a mark on later lines too.
	line = bytes.TrimPrefix(line, utf8Mark)
	line = bytes.TrimSuffix(bytes.TrimSuffix(line, []byte("\n")), []byte("\r"))

	if !r.started && !isBlank(line) {
		r.started = true
		if err := checkFirstLine(line); err != nil {
			return nil, err
		}
	}
	if len(line) > r.maxBytes {
		return nil, fmt.Errorf("longer than the limit of %d bytes", r.maxBytes)
	}
	return line, nil
}

func isBlank(line []byte) bool { return len(bytes.Trim(line, " \t\r")) == 0 }
