package lanemq

import "fmt"

// maxPausedKeys bounds one topic's paused keys. Past it, all its keys are paused.
const maxPausedKeys = 100_000

// pausedKeys remembers why keys are paused, by topic. Its zero value is empty.
type pausedKeys struct {
	topics map[string]*pausedTopic
}

type pausedTopic struct {
	keys map[string]pause
	all  pause
}

// pause holds back the given call and those after it. Earlier ones cannot
// overtake anything. Its zero value holds back none.
type pause struct {
	from  uint64
	cause error
}

func (p pause) blocks(call uint64) bool { return p.cause != nil && call >= p.from }

// add pauses a key, and keeps the cause that is first in order. Keyless
// messages have no order to protect.
func (p *pausedKeys) add(topic, key string, call uint64, cause error) {
	if key == "" || p.cause(topic, key, call) != nil {
		return
	}
	if p.topics == nil {
		p.topics = map[string]*pausedTopic{}
	}
	t := p.topics[topic]
	if t == nil {
		t = &pausedTopic{keys: map[string]pause{}}
		p.topics[topic] = t
	}
	if len(t.keys) < maxPausedKeys {
		t.keys[key] = pause{call, cause}
	} else {
		t.all = pause{call, cause}
	}
}

// cause is nil unless the key is paused for the given call.
func (p *pausedKeys) cause(topic, key string, call uint64) error {
	switch t := p.topics[topic]; {
	case t == nil || key == "":
		return nil
	case t.keys[key].blocks(call):
		return t.keys[key].cause
	case t.all.blocks(call):
		return t.all.cause
	default:
		return nil
	}
}

// blocked returns an error if it would overtake a message that failed. p.mu is held.
func (p *Producer) blocked(it *item) error {
	if len(p.paused.topics) == 0 && len(it.result.failed.topics) == 0 {
		return nil
	}
	messages := []encoded{it.message}
	if it.half != nil {
		messages = it.half.messages
	}
	for _, m := range messages {
		for _, keys := range []*pausedKeys{&p.paused, &it.result.failed} {
			// The cause is told and not wrapped: it is not what happened to this message.
			if cause := keys.cause(it.target.topic, m.key, it.result.number); cause != nil {
				return fmt.Errorf("%w: an earlier message of key %q failed: %s", ErrKeyPaused, m.key, cause.Error())
			}
		}
	}
	return nil
}

// Resume lets the given keys of a topic be published again after
// [Producer.PublishAsync] has paused them. With no keys it resumes the whole
// topic, which is the only way once more than 100,000 of its keys are paused.
//
// Messages that were queued behind the one that failed have failed with
// [ErrKeyPaused] by the time it returns. Wait for the results before it, and
// then publish again all that failed, in their first order.
func (p *Producer) Resume(topic string, keys ...string) {
	topic, err := topicName(topic)
	if err != nil {
		return // nothing of a bad name was ever paused
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	t := p.paused.topics[topic]
	if t == nil {
		return
	}
	for target, o := range p.outlets {
		if target.topic == topic {
			o.failBlocked()
		}
	}
	for _, key := range keys {
		delete(t.keys, key)
	}
	if len(keys) == 0 || len(t.keys) == 0 && t.all.cause == nil {
		delete(p.paused.topics, topic)
	}
}
