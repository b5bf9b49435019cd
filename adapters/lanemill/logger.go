package lanemill

import (
	"context"
	"errors"
	"log/slog"

	"github.com/ThreeDotsLabs/watermill"
)

func newLogger(logger watermill.LoggerAdapter) *slog.Logger {
	if logger == nil {
		return slog.New(slog.DiscardHandler)
	}
	return slog.New(logHandler{logger: logger})
}

// logHandler passes slog's records to a Watermill logger, which does the filtering.
type logHandler struct {
	logger watermill.LoggerAdapter
	prefix string // the open groups, each followed by a dot
}

func (logHandler) Enabled(context.Context, slog.Level) bool { return true }

func (h logHandler) Handle(_ context.Context, record slog.Record) error {
	fields := watermill.LogFields{}
	for attr := range record.Attrs {
		addField(fields, h.prefix, attr)
	}
	switch {
	case record.Level >= slog.LevelWarn: // Watermill has no warnings
		err, ok := fields["error"].(error)
		if ok {
			delete(fields, "error")
		} else {
			err = errors.New(record.Message) // loggers count on an error
		}
		h.logger.Error(record.Message, err, fields)
	case record.Level >= slog.LevelInfo:
		h.logger.Info(record.Message, fields)
	default:
		h.logger.Debug(record.Message, fields)
	}
	return nil
}

func (h logHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	fields := watermill.LogFields{}
	for _, attr := range attrs {
		addField(fields, h.prefix, attr)
	}
	h.logger = h.logger.With(fields)
	return h
}

func (h logHandler) WithGroup(name string) slog.Handler {
	h.prefix += name + "."
	return h
}

func addField(fields watermill.LogFields, prefix string, attr slog.Attr) {
	fields[prefix+attr.Key] = attr.Value.Resolve().Any()
}
