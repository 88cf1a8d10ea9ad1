package reload

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/health/health/internal/envvalue"
	"github.com/health/health/internal/validate"
)

// maxValue is far more than any of our values takes.
const maxValue = 1 << 10

// readDir returns the files of one version of a directory.
//
// The kubelet writes a new directory, points the link "..data" at it, and deletes
// the old one. So the files are read where the link leads, and count only if it
// still leads there afterwards.
func readDir(dir string) (map[string]string, error) {
	for range 1000 {
		version, stable := resolve(dir)
		files, err := readFiles(version)
		again, _ := resolve(dir)
		if stable && again == version {
			return files, err
		}
	}
	return nil, fmt.Errorf("%s does not hold still, or its link ..data leads nowhere", dir)
}

// resolve returns where the files are. ok is false if the link leads to a version that is gone.
func resolve(dir string) (path string, ok bool) {
	data := filepath.Join(dir, "..data")
	if _, err := os.Lstat(data); err == nil {
		path, err := filepath.EvalSymlinks(data)
		return path, err == nil
	}
	if path, err := filepath.EvalSymlinks(dir); err == nil {
		return path, true
	}
	return dir, true
}

func readFiles(dir string) (map[string]string, error) {
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	files := map[string]string{}
	for _, entry := range entries {
		if name := entry.Name(); validate.Name(name) && !strings.HasPrefix(name, ".") {
			files[name] = readValue(filepath.Join(dir, name))
		}
	}
	return files, nil
}

// readValue returns what a file holds. Only the registry knows whether the file
// is one of its variables. So one that cannot be used gets a value that says why:
// the registry refuses that by name, or ignores it.
func readValue(path string) string {
	value, err := readStart(path)
	var cause *fs.PathError
	if errors.As(err, &cause) {
		err = cause.Err
	}
	switch {
	case errors.Is(err, fs.ErrNotExist):
		if _, err := os.Readlink(path); err == nil {
			return envvalue.Unusable("its file is a link that leads nowhere")
		}
		return "" // it has just been deleted
	case err != nil:
		return envvalue.Unusable("its file cannot be read: " + err.Error())
	case len(value) > maxValue:
		return envvalue.Unusable("its file holds more than 1 KiB")
	}
	return string(value)
}

// readStart returns enough of a regular file to tell whether it holds more than maxValue.
func readStart(path string) ([]byte, error) {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return nil, err
	case info.IsDir():
		return nil, errors.New("it is a directory")
	case !info.Mode().IsRegular(): // opening a pipe would block
		return nil, errors.New("it is not a regular file")
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(io.LimitReader(f, maxValue+1))
}

func isEmpty(value string) bool { return envvalue.Clean(value) == "" }
