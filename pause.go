package lanemq

import "fmt"

// maxPausedKeys bounds one topic's paused keys. Past it, all its keys are paused.
const maxPausedKeys = 100_000

// pausedKeys remembers why keys are paused, by topic. Its zero value is empty.
type pausedKeys struct {
	topics map[string]*pausedTopic
}

type pausedTopic struct {
	keys map[string]error
	all  error
}

// add pauses a key and keeps its first cause. Keyless messages have no order to protect.
func (p *pausedKeys) add(topic, key string, cause error) {
	if key == "" || p.cause(topic, key) != nil {
		return
	}
	if p.topics == nil {
		p.topics = map[string]*pausedTopic{}
	}
	t := p.topics[topic]
	if t == nil {
		t = &pausedTopic{keys: map[string]error{}}
		p.topics[topic] = t
	}
	if len(t.keys) < maxPausedKeys {
		t.keys[key] = cause
	} else {
		t.all = cause
	}
}

func (p *pausedKeys) cause(topic, key string) error {
	t := p.topics[topic]
	if t == nil || key == "" {
		return nil
	}
	if cause := t.keys[key]; cause != nil {
		return cause
	}
	return t.all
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
			if cause := keys.cause(it.partition.Topic, m.key); cause != nil {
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
// Messages of those keys that were still queued have failed with
// [ErrKeyPaused] by the time it returns. Publish them again, in order, after
// the one that failed first.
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
	for partition, o := range p.outlets {
		if partition.Topic == topic {
			o.failBlocked()
		}
	}
	for _, key := range keys {
		delete(t.keys, key)
	}
	if len(keys) == 0 || len(t.keys) == 0 && t.all == nil {
		delete(p.paused.topics, topic)
	}
}
