package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

func sizeTable() {
	dir, err := os.MkdirTemp("", "rivals-")
	must(err)
	defer os.RemoveAll(dir)
	size := func(name string) int64 {
		binary := filepath.Join(dir, name)
		build := exec.Command("go", "build", "-trimpath", "-ldflags=-s -w", "-o", binary, "./testdata/size/"+name)
		build.Stderr = os.Stderr
		must(build.Run())
		info, err := os.Stat(binary)
		must(err)
		return info.Size()
	}
	bare := size("bare")
	var added []string
	for _, name := range append(libraryNames(), "whole") {
		added = append(added, fmt.Sprint((size(name)-bare)/1024, " KiB"))
	}
	header("Size added to a stripped net/http server.", append(libraryNames(), us+", using most of its API")...)
	row(added...)
}
