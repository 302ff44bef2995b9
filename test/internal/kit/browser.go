//go:build linux

package kit

import (
	"context"
	"os"

	"github.com/chromedp/chromedp"
)

// StartBrowser runs Chromium, which keeps its files in dir. It takes any certificate, since those of tests are their own.
func StartBrowser(ctx context.Context, tools *Tools, dir string, more ...chromedp.ExecAllocatorOption) (_ context.Context, stop func(), _ error) {
	// A machine may have no fonts, and none of its own would find those that were unpacked with the browser.
	fonts := "<fontconfig><cachedir>" + dir + "/fonts</cachedir>"
	for _, root := range append(tools.Roots(), "") {
		fonts += "<dir>" + root + "/usr/share/fonts</dir>"
	}
	for _, family := range []string{"system-ui", "sans", "sans-serif"} {
		fonts += "<alias><family>" + family + "</family><prefer><family>Inter</family></prefer></alias>"
	}
	if err := os.WriteFile(dir+"/fonts.conf", []byte(fonts+"</fontconfig>"), 0o644); err != nil {
		return nil, nil, err
	}
	ctx, stopAllocator := chromedp.NewExecAllocator(ctx, append(append(more, chromedp.DefaultExecAllocatorOptions[:]...),
		chromedp.IgnoreCertErrors,
		chromedp.ExecPath(tools.Path(Chromium)),
		chromedp.UserDataDir(dir+"/browser"),
		chromedp.StartTimeout(Timeout),
		chromedp.DisableGPU,
		chromedp.Env(append(tools.Env(), "HOME="+dir, "FONTCONFIG_FILE="+dir+"/fonts.conf")...),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true), chromedp.Flag("no-proxy-server", true),
		// It does not start as root with its sandbox.
		chromedp.Flag("no-sandbox", os.Geteuid() == 0),
	)...)
	browser, _ := chromedp.NewContext(ctx)
	return browser, stopAllocator, chromedp.Do(browser)
}
