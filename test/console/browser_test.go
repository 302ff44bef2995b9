//go:build linux

package console

import (
	"bufio"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"dormouse.dev/dormouse/test/internal/kit"
)

var (
	pictures = flag.String("pictures", "", "save screenshots, light and dark, in this folder")

	browser context.Context
)

// server is a run of dormouse console.
type server struct {
	*exec.Cmd
	// url is what it printed.
	url, origin, token string
}

// serve runs the command in the namespace. env replaces its environment, unless it is nil.
func serve(s *kit.Space, env []string, args ...string) *server {
	s.T.Helper()
	c := &server{Cmd: s.Command(s.Ctx, s.Dormouse, append([]string{"console", "--open=false", "-n", s.Name}, args...)...)}
	if env != nil {
		c.Env = slices.Concat(env, []string{"KUBECONFIG=" + s.Kubeconfig})
	}
	var said strings.Builder
	c.Stderr = &said
	out, err := c.StdoutPipe()
	s.Must(errors.Join(err, c.Start()))
	s.T.Cleanup(func() {
		_ = c.Wait()
		if c.token == "" || strings.Contains(said.String(), c.token) {
			s.T.Errorf("want a token, and only on standard output; it said: %s", &said)
		}
	})
	line, err := bufio.NewReader(out).ReadString('\n')
	s.Must(err)
	c.url = strings.TrimSpace(line)
	c.origin, c.token, _ = strings.Cut(c.url, "/#token=")
	return c
}

// tab is a window of its own. It is used as a person would: with the mouse and the keyboard, by what things are called.
type tab struct {
	*kit.Space
	ctx context.Context
}

// open signs in at url. The test fails if the page ever throws, breaks its own policy, or takes text for markup.
func open(s *kit.Space, url string) *tab {
	s.T.Helper()
	ctx, closeTab := chromedp.NewContext(browser, chromedp.WithNewWindow(true))
	t := &tab{s, ctx}
	messages := chromedp.Console(ctx)
	var listening sync.WaitGroup
	listening.Go(func() {
		for message, err := range messages {
			if err == nil && (message.IsException() || message.Source == "security") {
				s.T.Errorf("the page complained at %s:%d: %s", message.URL, message.Line+1, message.Text)
			} else if err == nil && message.Source == "network" {
				s.T.Logf("%s: %s", message.URL, message.Text)
			}
		}
	})
	s.T.Cleanup(func() {
		if s.T.Failed() {
			t.picture("failed-" + s.Name)
		}
		closeTab()
		listening.Wait()
	})
	t.do(chromedp.EmulateViewport(1280, 860))
	_, err := chromedp.Call(ctx, emulation.SetFocusEmulationEnabled, emulation.SetFocusEmulationEnabledParams{Enabled: true})
	s.Must(err)
	t.do(chromedp.Navigate(url))
	t.holds(`document.querySelector("main")`)
	return t
}

// openConsole runs the command, and opens what it prints.
func openConsole(s *kit.Space, args ...string) *tab {
	s.T.Helper()
	return open(s, serve(s, nil, args...).url)
}

func (t *tab) do(steps ...chromedp.Action[chromedp.Void]) {
	t.T.Helper()
	ctx, cancel := context.WithTimeout(t.ctx, kit.Timeout)
	defer cancel()
	t.Must(chromedp.Do(ctx, steps...))
}

func evaluate[Result any](t *tab, script string) (Result, error) {
	ctx, cancel := context.WithTimeout(t.ctx, kit.Timeout)
	defer cancel()
	return chromedp.Run(ctx, chromedp.Evaluate[Result](script, chromedp.EvalAwaitPromise))
}

// visit goes to the page of "Kind/NAME/TAB" in the namespace.
func (t *tab) visit(page string) {
	t.T.Helper()
	t.holds(fmt.Sprintf("location.hash = %q", "#/"+strings.Replace(page, "/", "/"+t.Name+"/", 1)))
}

// holds waits until a script gives something true.
func (t *tab) holds(script string) {
	t.T.Helper()
	t.Eventually(func() error {
		if holds, err := evaluate[bool](t, "Boolean("+script+")"); !holds {
			text, _ := evaluate[string](t, "document.body.innerText")
			return errors.Join(err, fmt.Errorf("want %s, on a page with:\n%s", script, text))
		}
		return nil
	})
}

// shows waits until one element that selector matches has every one of parts.
func (t *tab) shows(selector string, parts ...string) {
	t.T.Helper()
	t.Eventually(func() error {
		texts, err := evaluate[[]string](
			t,
			fmt.Sprintf("[...document.querySelectorAll(%q)].map((one) => one.innerText.replace(/\\s+/g, ' '))", selector),
		)
		if !slices.ContainsFunc(texts, func(text string) bool {
			return !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(text, part) })
		}) {
			page, _ := evaluate[string](t, "document.body.innerText")
			return errors.Join(err, fmt.Errorf("want %q in a %s, on a page with:\n%s", parts, selector, page))
		}
		return nil
	})
	t.holds(`!document.getElementById("injected")`)
}

// lists waits until the overview has exactly these names, in this order.
func (t *tab) lists(names ...string) {
	t.T.Helper()
	t.holds(fmt.Sprintf(`[...document.querySelectorAll(".rows .name a")].map((one) => one.textContent).join(" ") === %q`,
		strings.Join(names, " ")))
}

// find is a script for the control with that label, text or name. An open dialog hides the rest.
func find(name string) string {
	return fmt.Sprintf(`[...(document.querySelector("dialog") ?? document).querySelectorAll("a, button:enabled, input, textarea, select, [role=button]")]
		.find((one) => [one.getAttribute("aria-label"), one.textContent, one.name].includes(%q))`, name)
}

type point struct{ X, Y float64 }

// place waits until a control can be clicked, and returns where.
func (t *tab) place(name string) (at point) {
	t.T.Helper()
	t.holds(find(name))
	t.Eventually(func() (err error) {
		at, err = evaluate[point](t, `(async () => {
			await new Promise((drawn) => requestAnimationFrame(() => setTimeout(drawn)));
			if (document.querySelector(".editor[aria-busy=true]")) throw new Error("the check of an edit may yet move it");
			const one = `+find(name)+`;
			one.scrollIntoView({block: "nearest"});
			const box = one.getBoundingClientRect(), X = box.x + box.width / 2, Y = box.y + box.height / 2;
			if (!one.contains(document.elementFromPoint(X, Y))) throw new Error(one.outerHTML + " is covered");
			return {X, Y};
		})()`)
		return err
	})
	return at
}

func (t *tab) click(name string) {
	t.T.Helper()
	at := t.place(name)
	t.do(chromedp.MouseClickXY(at.X, at.Y))
}

func (t *tab) keys(keys string) {
	t.T.Helper()
	t.do(chromedp.KeyEvent(keys))
}

func (t *tab) focus(name string) {
	t.T.Helper()
	t.holds(`((one) => (one?.focus(), one?.select?.(), one && one === document.activeElement))(` + find(name) + `)`)
}

// fill replaces the text of a field. In a list, typing chooses.
func (t *tab) fill(name, text string) {
	t.T.Helper()
	t.focus(name)
	t.keys(kb.Delete + text)
}

// picture takes the two screenshots if they were asked for.
func (t *tab) picture(name string) {
	if *pictures == "" {
		return
	}
	for _, scheme := range []string{"dark", "light"} {
		_, schemeErr := chromedp.Call(
			t.ctx,
			emulation.SetEmulatedMedia,
			emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}}},
		)
		png, err := chromedp.Run(t.ctx, chromedp.CaptureScreenshot())
		err = errors.Join(
			schemeErr,
			err,
			os.MkdirAll(*pictures, 0o755),
			os.WriteFile(filepath.Join(*pictures, name+"-"+scheme+".png"), png, 0o644),
		)
		if err != nil {
			t.T.Error(err)
		}
	}
}
