package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"os"
	"strconv"
	"time"
)

// orderLine is what the retail study reads of a line of an invoice.
type orderLine struct {
	Market string    `json:"market"`
	Order  string    `json:"order"`
	At     time.Time `json:"at"`
}

// orderLines reads the file, or generates lines, and scales their number.
func (p plan) orderLines() ([]orderLine, error) {
	lines := generateOrderLines()
	if p.retail != "" {
		var err error
		if lines, err = readOrderLines(p.retail); err != nil {
			return nil, err
		}
	}
	return lines[:p.scaled(len(lines))], nil
}

func readOrderLines(path string) (lines []orderLine, err error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	for decoder := json.NewDecoder(file); ; {
		var line orderLine
		switch err := decoder.Decode(&line); {
		case errors.Is(err, io.EOF) && len(lines) == 0:
			return nil, fmt.Errorf("%s is empty", path)
		case errors.Is(err, io.EOF):
			return lines, nil
		case err != nil:
			return nil, fmt.Errorf("%s, line %d: %w", path, len(lines)+1, err)
		case line.Market == "" || line.Order == "":
			return nil, fmt.Errorf("%s, line %d: it needs a market and an order", path, len(lines)+1)
		}
		lines = append(lines, line)
	}
}

// generateOrderLines has the shape of December 2010 in the Online Retail data
// set: about 2,000 orders on 20 days, most of them short and a few of hundreds
// of lines, with 94% of the lines in one of 24 markets.
func generateOrderLines() (lines []orderLine) {
	const (
		total, days, markets = 42_481, 20, 24
		longest, homeShare   = 675, 0.94
	)
	random := rand.New(rand.NewPCG(2010, 12))
	for order := 0; len(lines) < total; order++ {
		line := orderLine{Market: "market-0", Order: strconv.Itoa(order)}
		line.At = time.Date(2010, time.December, 1+len(lines)*days/total, 12, 0, 0, 0, time.UTC)
		if random.Float64() > homeShare {
			line.Market = "market-" + strconv.Itoa(1+random.IntN(markets-1))
		}
		length := math.Ceil(math.Exp(2 + 1.45*random.NormFloat64()))
		for range min(int(length), longest, total-len(lines)) {
			lines = append(lines, line)
		}
	}
	return lines
}
