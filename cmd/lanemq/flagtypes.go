package main

import (
	"errors"
	"math"
	"strconv"
	"strings"
	"time"
)

// These flag types refuse zero, which a config struct would silently take for its default.

// period is a duration above zero.
type period time.Duration

func newPeriod(p *time.Duration, initial time.Duration) *period {
	*p = initial
	return (*period)(p)
}

func (p *period) Type() string { return "duration" }

func (p *period) String() string {
	if *p == 0 {
		return "" // keeps a default out of the help
	}
	return time.Duration(*p).String()
}

func (p *period) Set(text string) error {
	d, err := time.ParseDuration(text)
	if digits, ok := strings.CutSuffix(text, "d"); ok {
		var days uint64
		if days, err = strconv.ParseUint(digits, 10, 64); days <= math.MaxInt64/uint64(24*time.Hour) {
			d = time.Duration(days) * 24 * time.Hour
		}
	}
	if err != nil || d <= 0 {
		return errors.New("expected a duration above zero, such as 500ms, 10s, 72h or 30d")
	}
	*p = period(d)
	return nil
}

// amount is a whole number above zero.
type amount int

func newAmount(p *int, initial int) *amount {
	*p = initial
	return (*amount)(p)
}

func (a *amount) Type() string   { return "int" }
func (a *amount) String() string { return strconv.Itoa(int(*a)) }

func (a *amount) Set(text string) error {
	n, err := strconv.Atoi(text)
	if err != nil || n <= 0 {
		return errors.New("expected a whole number above zero")
	}
	*a = amount(n)
	return nil
}

// size is a number of bytes above zero.
type size int64

// sizeUnits rise by a factor of 1,024.
var sizeUnits = []string{"", "KiB", "MiB", "GiB", "TiB"}

func newSize(p *int64, initial int64) *size {
	*p = initial
	return (*size)(p)
}

func (s *size) Type() string { return "size" }

func (s *size) String() string {
	n, unit := int64(*s), 0
	for ; n != 0 && n%1024 == 0 && unit < len(sizeUnits)-1; unit++ {
		n /= 1024
	}
	return strconv.FormatInt(n, 10) + sizeUnits[unit]
}

func (s *size) Set(text string) error {
	for i, unit := range sizeUnits {
		digits, ok := strings.CutSuffix(strings.ToLower(text), strings.ToLower(unit))
		n, err := strconv.ParseInt(strings.TrimSpace(digits), 10, 64)
		if ok && err == nil && n > 0 && n <= math.MaxInt64>>(10*i) {
			*s = size(n << (10 * i))
			return nil
		}
	}
	return errors.New("expected a whole number above zero of bytes, KiB, MiB, GiB or TiB, such as 10GiB")
}
