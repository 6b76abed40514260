package kernel

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"time"

	"gradbook/internal/eval"
)

type executeRequest struct {
	Code            string            `json:"code"`
	Silent          bool              `json:"silent"`
	StoreHistory    bool              `json:"store_history"`
	UserExpressions map[string]string `json:"user_expressions"`
	AllowStdin      bool              `json:"allow_stdin"`
	StopOnError     bool              `json:"stop_on_error"`
}

func (k *kernel) execute(r *request) (object, error) {
	if r.doomed {
		return object{"status": "aborted"}, nil
	}
	q := executeRequest{StoreHistory: true, StopOnError: true}
	if err := json.Unmarshal(r.Content, &q); err != nil {
		return nil, err
	}
	recorded := q.StoreHistory && !q.Silent
	if recorded {
		k.count++
	}
	if !q.Silent {
		k.out.publish(r.Message, "execute_input", object{"code": q.Code, "execution_count": k.count})
	}

	k.out.begin(r, q, k.count)
	payload, err := k.runCell(r.ctx, q)
	content := object{"status": "ok", "payload": payload, "user_expressions": object{}}
	if err == nil {
		content["user_expressions"] = k.userExpressions(r.ctx, q.UserExpressions)
	}
	result := k.out.end()
	if recorded {
		k.history.add(k.count, q.Code, result)
	}

	if err != nil {
		maps.Copy(content, failure(err))
		if !q.Silent {
			k.out.publish(r.Message, "error", errorContent(err))
			if q.StopOnError {
				k.doomWaiting()
			}
		}
	}
	return content, nil
}

func (k *kernel) runCell(ctx context.Context, q executeRequest) (payload []object, err *eval.Error) {
	payload = []object{}
	bug := eval.Guard(func() {
		if page := eval.Help(k.evaluator, q.Code); page != nil {
			payload = append(payload, object{"source": "page", "data": eval.Encode(page), "start": 0})
			return
		}
		err = k.evaluator.Execute(ctx, eval.Cell{Code: q.Code, Count: k.count, Silent: q.Silent}).Err
	})
	if bug != nil {
		return payload, bug
	}
	return payload, err
}

func (k *kernel) userExpressions(ctx context.Context, expressions map[string]string) object {
	results := object{}
	for _, name := range slices.Sorted(maps.Keys(expressions)) {
		var data eval.Bundle
		var err *eval.Error
		if bug := eval.Guard(func() { data, err = k.evaluator.Evaluate(ctx, expressions[name]) }); bug != nil {
			err = bug
		}
		if err != nil {
			results[name] = failure(err)
		} else {
			results[name] = object{"status": "ok", "data": eval.Encode(data), "metadata": object{}}
		}
	}
	return results
}

// doomWaiting marks the requests that wait behind a failed cell. The rest of a "run all" may still be on its way,
// so it lets the queue settle first. That happens before the reply is sent: a client that waits for the reply and
// then sends another cell is never aborted.
func (k *kernel) doomWaiting() {
	const quiet, longest = 30 * time.Millisecond, time.Second
	deadline := time.Now().Add(longest)
	for seen := -1; seen != len(k.waiting) && time.Now().Before(deadline); {
		seen = len(k.waiting)
		time.Sleep(quiet)
	}
	k.doomed = len(k.waiting)
}
