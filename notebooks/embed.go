// Package notebooks holds the example notebooks, which `gradbook examples` writes out.
//
// It is a part of the gradbook command, not an API: any release may change it.
package notebooks

import "embed"

// Files holds each notebook under its file name, and the small files that they read under data.
//
//go:embed *.ipynb data
var Files embed.FS
