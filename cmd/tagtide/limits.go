package main

import (
	"errors"
	"math"
	"net/url"

	"github.com/dustin/go-humanize"
	"github.com/spf13/pflag"

	"github.com/tagtide/tagtide/artifacts"
	"github.com/tagtide/tagtide/internal/app"
)

// bindHelmLimits adds the limits on what comes from a Helm repository.
func bindHelmLimits(flags *pflag.FlagSet, l *artifacts.Limits) {
	*l = l.WithDefaults()
	flags.Var((*byteSize)(&l.IndexBytes), "max-index-bytes", "largest Helm index")
	flags.Var((*byteSize)(&l.ChartBytes), "max-chart-bytes", "largest packaged Helm chart")
}

// bindArchiveLimits adds the limits that apply to every artifact and Git repository.
func bindArchiveLimits(flags *pflag.FlagSet, l *artifacts.Limits) {
	*l = l.WithDefaults()
	flags.Var((*byteSize)(&l.DownloadBytes), "max-download-bytes", "most to transfer for one artifact or Git fetch")
	flags.Var((*byteSize)(&l.UnpackedBytes), "max-unpacked-bytes", "most that the files of one artifact or commit may add up to")
	flags.IntVar(&l.Files, "max-files", l.Files, "largest `number` of files and directories in one artifact or commit")
}

// byteSize is a flag such as 512MiB, 2GB or 4096.
type byteSize int64

func (s *byteSize) Type() string { return "size" }

func (s *byteSize) String() string { return humanize.IBytes(uint64(*s)) }

func (s *byteSize) Set(text string) error {
	size, err := humanize.ParseBytes(text)
	if err != nil || size == 0 || size >= math.MaxInt64 {
		return errors.New("write a size above zero, such as 512MiB")
	}
	*s = byteSize(size)
	return nil
}

// checkStoreFlags refuses values that would lose artifacts, or give URLs that no consumer can fetch.
func checkStoreFlags(c app.Config) error {
	switch base, err := url.Parse(c.AdvertiseURL); {
	case c.KeepVersions < 1:
		return errors.New("--keep-versions must be 1 or more")
	case c.CollectGrace <= 0:
		return errors.New("--gc-grace must be above zero, or an artifact could be removed while it is being written")
	case c.AdvertiseURL != "" && (err != nil || base.Host == "" || base.Scheme != "http" && base.Scheme != "https"):
		return errors.New("--advertise-url must have the form http://host:port or https://host")
	}
	return nil
}
