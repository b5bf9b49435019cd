package pebbledb

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"
	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
)

const (
	manifestPrefix = "MANIFEST-"
	witnessSuffix  = ".synced"
	// A witness has a length, the checksum of so much of the manifest, and its own.
	witnessBytes = 24
)

// ErrDamaged means that the manifest is not as it was written, or its tables are not as it says.
var ErrDamaged = errors.New("a file is damaged or missing")

var be = binary.BigEndian

// manifest is Pebble's list of its files, with a witness beside it.
//
// Pebble takes any damage in a manifest for a write that a crash cut short. It
// opens the state before that, and deletes every later table as garbage. So after
// each sync, and before Pebble can act on it, the witness is told how much is on
// disk, and damage within that much stops the next Open.
type manifest struct {
	vfs.File
	witness vfs.File
	length  uint64
	sum     *xxhash.Digest
}

// witnessed closes file if it fails.
func witnessed(files vfs.FS, name string, file vfs.File) (vfs.File, error) {
	witness, err := files.Create(name+witnessSuffix, vfs.WriteCategoryUnspecified)
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	m := &manifest{File: file, witness: witness, sum: xxhash.New()}
	// Pebble syncs the folder only after it has made the marker that names the
	// manifest, so a power cut could keep the marker alone.
	if err := SyncFolder(files, files.PathDir(name)); err != nil {
		return nil, errors.Join(err, m.Close())
	}
	return m, nil
}

// SyncFolder makes the names in dir durable.
func SyncFolder(files vfs.FS, dir string) error {
	folder, err := files.OpenDir(dir)
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}

func (m *manifest) Write(data []byte) (int, error) {
	_, _ = m.sum.Write(data) // It cannot fail.
	m.length += uint64(len(data))
	return m.File.Write(data)
}

func (m *manifest) Sync() error {
	if err := m.File.Sync(); err != nil {
		return err
	}
	statement := be.AppendUint64(be.AppendUint64(nil, m.length), m.sum.Sum64())
	if _, err := m.witness.WriteAt(be.AppendUint64(statement, xxhash.Sum64(statement)), 0); err != nil {
		return err
	}
	return m.witness.SyncData()
}

func (m *manifest) Close() error { return errors.Join(m.File.Close(), m.witness.Close()) }

// checkManifest changes nothing.
func checkManifest(files vfs.FS, dir string) error {
	found, err := pebble.Peek(dir, files)
	if err != nil {
		return err
	}
	if !found.Exists {
		// Pebble would make a new database, and delete the old one's files.
		names, err := files.List(dir)
		if slices.ContainsFunc(names, holdsData) {
			return fmt.Errorf("%w: no marker names the manifest", ErrDamaged)
		}
		return err
	}
	length, want, err := readWitness(files, found.ManifestFilename+witnessSuffix)
	if err != nil {
		return err
	}
	file, err := files.Open(found.ManifestFilename)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%w: %w", ErrDamaged, err)
	} else if err != nil {
		return err
	}
	sum := xxhash.New()
	_, err = io.Copy(sum, io.LimitReader(file, length))
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	if length > 0 && sum.Sum64() != want {
		return fmt.Errorf("%w: %s does not match its checksum", ErrDamaged, found.ManifestFilename)
	}
	return nil
}

func holdsData(name string) bool {
	return name[0] >= '0' && name[0] <= '9' &&
		(strings.HasSuffix(name, ".sst") || strings.HasSuffix(name, ".blob") || strings.HasSuffix(name, ".log"))
}

// readWitness returns no length for one that is missing or torn, as a crash may leave it.
func readWitness(files vfs.FS, name string) (length int64, sum uint64, _ error) {
	file, err := files.Open(name)
	if errors.Is(err, fs.ErrNotExist) {
		return 0, 0, nil
	} else if err != nil {
		return 0, 0, err
	}
	data, err := io.ReadAll(io.LimitReader(file, witnessBytes))
	if err = errors.Join(err, file.Close()); err != nil || len(data) < witnessBytes || xxhash.Sum64(data[:16]) != be.Uint64(data[16:]) {
		return 0, 0, err
	}
	return int64(be.Uint64(data)), be.Uint64(data[8:]), nil
}
