"""The report of a clip with a cut and a small patch, in a browser."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from browser_helpers import open_offline_page
from playwright.sync_api import expect
from synthetic_case import write_video

import forensictool
from forensictool.analyses.findings import list_findings
from forensictool.analyses.player import select_windows
from forensictool.files import compute_sha256
from forensictool.media.opening import probe_media
from forensictool.records import Audio, Box, Edit, Localization, Region, Segment, Speech, View

MARKUP = "<img src=x onerror=alert(1)></q></script>"
CUT_FRAMES = range(35, 55)
VIEW = View(0, 0, (1, 0, 0, 0, 1, 0, 0, 0, 1))
PATCH_CENTER = 188, 48  # x, y
BIT_COUNT, BIT_WIDTH = 7, 20
SUSPECT_HZ, ORIGINAL_HZ = 1500, 500

# Reads the frame index that is burned into each canvas, in Gray code.
READ_FRAME_INDICES = f"""() => [...document.querySelectorAll("canvas")].map((canvas) => {{
  let [index, bit] = [0, 0];
  for (let position = {BIT_COUNT} - 1; position >= 0; position--) {{
    bit ^= canvas.getContext("2d").getImageData((position + 0.5) * {BIT_WIDTH}, 174, 1, 1).data[1] > 128;
    index = 2 * index + bit;
  }}
  return index;
}})"""
# Copies whatever the page sends to the loudspeakers into an analyser.
TAP_AUDIO = """() => {
  const connect = AudioNode.prototype.connect;
  AudioNode.prototype.connect = function (target, ...options) {
    if (target instanceof AudioDestinationNode) {
      window.analyser ??= new AnalyserNode(this.context, {smoothingTimeConstant: 0});
      connect.call(this, analyser);
    }
    return connect.call(this, target, ...options);
  };
  window.isAudible = (hertz) => {
    const levels = new Float32Array(analyser.frequencyBinCount);
    analyser.getFloatFrequencyData(levels);
    return levels[Math.round(hertz * analyser.fftSize / analyser.context.sampleRate)] > -60;
  };
}"""


@pytest.fixture(scope="module")
def page(tmp_path_factory, original_frames, run_ffmpeg):
    directory = tmp_path_factory.mktemp("player")
    frames = original_frames[:90, ::2, ::2].copy()
    for index, frame in enumerate(frames):
        bits = (index ^ index >> 1) >> np.arange(BIT_COUNT) & 1
        frame[168:, : BIT_COUNT * BIT_WIDTH] = 255 * bits.repeat(BIT_WIDTH)[:, None]
    edited = np.delete(frames, CUT_FRAMES, 0)
    edited[:, 38:58, 178:198] = frames[0, 100:120, 110:130]
    for name, video, hertz in (("original", frames, ORIGINAL_HZ), ("suspect", edited, SUSPECT_HZ)):
        silent_path = write_video(directory / f"silent-{name}.mp4", video)
        tone = "-f", "lavfi", "-i", f"sine={hertz}:d={len(video) / 25}"
        run_ffmpeg("-i", silent_path, *tone, "-c:v", "copy", directory / f"{name}.mp4")
    result = forensictool.localize(directory / "suspect.mp4", directory / "original.mp4")
    [cut] = [edit for edit in result.edits if edit.kind == "cut"]
    result = replace(
        result, speech=(Speech("removed", cut.suspect_s, cut.original_s, MARKUP, following_text=MARKUP),)
    )
    with open_offline_page(forensictool.write_report(result, directory / "report")) as page:
        page.evaluate(TAP_AUDIO)
        yield page


def wait_until(page, expression):
    """Playwright's own wait evaluates a string, which the page's content security policy forbids."""
    page.evaluate(
        f"""async () => {{
          const deadline = Date.now() + 30000;
          while (!({expression})) {{
            if (Date.now() > deadline) throw new Error("timeout: " + {json.dumps(expression)});
            await new Promise((resolve) => setTimeout(resolve, 10));
          }}
        }}"""
    )


def seek_to_start(page):
    page.evaluate("document.querySelector('.player video').pause()")
    page.get_by_label("View").select_option("plain")
    page.get_by_label("Zoom").fill("1")
    page.get_by_label("Position").fill("0.1")
    wait_until(page, f"({READ_FRAME_INDICES})().join() == '2,2'")


def read_color(page, panel, x, y, radius=3):
    """Return the mean RGB within `radius` of `x`, `y` on the canvas numbered `panel`."""
    area = [x - radius, y - radius, 2 * radius, 2 * radius]
    script = f"canvas => [...canvas.getContext('2d').getImageData(...{area}).data]"
    return np.reshape(page.locator("canvas").nth(panel).evaluate(script), (-1, 4)).mean(0)[:3]


def test_the_first_screen_states_the_cut_and_shows_it(page):
    expect(page.locator(".conclusion")).to_have_text(
        f"0.80 seconds were removed at 0:01.4. The removed words were: “{MARKUP}” (machine transcript)."
    )
    expect(page.locator("figure").first).to_be_in_viewport(ratio=0.9)
    expect(page.locator("figure").first.locator(".waveform")).to_have_count(2)
    expect(page.locator(".transcript q")).to_have_text(MARKUP)
    expect(page.locator(".context q")).to_have_text(f"{MARKUP} {MARKUP}")
    labels = page.locator("figcaption b").all_inner_texts()
    assert labels == [f"Figure {number}." for number in range(1, len(labels) + 1)]
    for phrase in ("Questioned video (detail, not enhanced)", "MP4 (H.264)", "Examiner's conclusion"):
        assert phrase in page.inner_text("body")


def test_both_clips_play_in_step_across_the_cut(page):
    seek_to_start(page)
    page.evaluate(
        f"() => {{ window.shown = []; setInterval(() => shown.push(({READ_FRAME_INDICES})()), 20) }}"
    )

    page.get_by_role("button", name="Play", exact=True).click()
    wait_until(page, "document.querySelector('.player video').ended && shown.at(-1)[0] > 80")

    shown = np.array(page.evaluate("shown"))
    assert (shown[:, 0] == shown[:, 1]).all()
    assert (np.diff(shown[:, 0]) >= 0).all()
    assert shown.min() < CUT_FRAMES.start < CUT_FRAMES.stop < shown.max()
    assert not np.isin(shown, CUT_FRAMES).any()


def test_the_timeline_and_frame_steps_are_exact_at_the_cut(page):
    seek_to_start(page)

    page.get_by_role("button", name="Footage removed at 0:01.4").click()
    wait_until(page, f"({READ_FRAME_INDICES})().join() == '55,55'")
    expect(page.locator(".panels output")).to_have_text(["0:01.40, frame 35", "0:02.20, frame 55"])
    page.get_by_role("button", name="Previous frame").click()
    wait_until(page, f"({READ_FRAME_INDICES})().join() == '34,34'")
    page.get_by_role("button", name="Next frame").click()
    page.keyboard.press("ArrowRight")
    wait_until(page, f"({READ_FRAME_INDICES})().join() == '56,56'")


def test_the_audio_of_either_clip_plays_alone(page):
    seek_to_start(page)
    page.evaluate("document.querySelector('.player video').loop = true")
    page.get_by_role("button", name="Play this in both videos").first.click()

    for choice, expected in (
        ("Questioned", "true,false"),
        ("Reference", "false,true"),
        ("Off", "false,false"),
    ):
        page.get_by_label("Audio", exact=True).select_option(label=choice)
        wait_until(page, f"[{SUSPECT_HZ}, {ORIGINAL_HZ}].map(isAudible).join() == '{expected}'")
    page.evaluate("document.querySelector('.player video').loop = false")


def test_the_mask_difference_and_zoom_show_the_patch(page):
    seek_to_start(page)
    patch, background = read_color(page, 0, *PATCH_CENTER), read_color(page, 0, 30, 100)
    unpatched = read_color(page, 1, *PATCH_CENTER)

    page.get_by_label("View").select_option("mask")
    assert read_color(page, 0, *PATCH_CENTER)[1] < 0.8 * patch[1]
    assert read_color(page, 0, 30, 100) == pytest.approx(background)
    page.get_by_label("View").select_option("difference")
    assert read_color(page, 1, *PATCH_CENTER).max() > 150 > 60 > read_color(page, 1, 30, 100).max()
    page.get_by_label("View").select_option("flicker")
    for label in ("Questioned video (not enhanced)", "Reference video (aligned)"):
        wait_until(page, f"document.querySelectorAll('.panels b')[1].textContent == '{label}'")
    page.get_by_label("View").select_option("plain")
    page.get_by_label("Zoom").fill("4")
    assert read_color(page, 0, 120, 90, 12) == pytest.approx(patch, abs=20)
    assert read_color(page, 1, 120, 90, 12) == pytest.approx(unpatched, abs=20)


def test_dragging_pans_the_zoomed_picture(page):
    seek_to_start(page)
    page.get_by_label("Zoom").fill("4")
    patch, canvas = read_color(page, 0, 120, 90, 12), page.locator("canvas").first

    canvas.drag_to(canvas, source_position={"x": 10, "y": 10}, target_position={"x": 300, "y": 150}, steps=4)

    assert read_color(page, 0, 120, 90, 12) != pytest.approx(patch, abs=20)


def test_the_space_key_plays_and_pauses(page):
    seek_to_start(page)

    for expected in (False, True):
        page.locator(".player").press("Space")
        assert page.evaluate("document.querySelector('.player video').paused") == expected


def test_the_removed_footage_plays_as_its_own_clip(page):
    clip = page.get_by_label("The removed footage")

    clip.evaluate("video => video.play()")
    wait_until(page, "document.querySelector('.panel video').ended")

    assert clip.evaluate("video => video.duration") == pytest.approx(0.8, abs=0.06)
    assert clip.evaluate("video => video.webkitAudioDecodedByteCount") > 0


def test_the_first_printed_page_holds_the_conclusion_and_its_basis(page):
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 673, "height": 935})  # inside the margins of both A4 and Letter

    try:
        for text in (
            "0.80 seconds were removed",
            "Figure 1.",
            "SHA-256",
            "Error rates",
            "Seal of this report",
        ):
            expect(page.get_by_text(text).first).to_be_visible()
        assert page.locator(".first-page").evaluate("box => box.offsetTop + box.offsetHeight") < 935
        expect(page.locator("video:visible")).to_have_count(0)
    finally:
        page.emulate_media(media="screen")
        page.set_viewport_size({"width": 1280, "height": 800})


@pytest.mark.parametrize(
    ("spans_s", "duration_s", "expected"),
    [
        ([(30, 30)], 60, [(0, 60)]),
        ([], 3600, [(0, 15)]),
        ([(1000, 1000), (1002, 1004), (1, 2)], 3600, [(0, 5), (997, 1007)]),
        ([(0, 3600), (2000, 2000)], 3600, [(0, 56), (1997, 2003)]),
    ],
)
def test_a_long_clip_is_cut_to_its_findings(spans_s, duration_s, expected):
    assert select_windows(spans_s, duration_s) == expected


def build_comparison(path, **findings):
    """Return a comparison of the file at `path` with itself, which claims `findings`."""
    media, sha256 = probe_media(path).media, compute_sha256(path)
    whole_s, frames = (0, media.duration_s), (0, media.frames - 1)
    defaults = {"segments": (Segment(whole_s, whole_s, frames, frames),), "view": VIEW, "outcome": "altered"}
    files = {"file": path, "sha256": sha256, "original": path, "original_sha256": sha256}
    return Localization(media=media, original_media=media, **files, **defaults | findings)


def test_every_kind_of_finding_gets_a_figure(run_ffmpeg):
    run_ffmpeg("-f", "lavfi", "-i", "testsrc=d=2:s=65x49", "-f", "lavfi", "-i", "sine=d=2", "clip.mkv")
    run_ffmpeg("-i", "clip.mkv", "-frames:v", "1", "still.png")
    span = {"suspect_s": (1, 1.2), "suspect_frames": (25, 29)}
    paired = span | {"original_s": (0.4, 0.8), "original_frames": (10, 19)}
    groups = [
        [Edit(kind, **paired) for kind in ("cut", "replace", "reorder", "repeat", "freeze")],
        [Edit(kind, **span) for kind in ("insert", "mirror", "rotate", "intro-card", "end-card")],
        [Edit("reverse"), Edit("speed", factor=2)],
    ]
    results = [build_comparison(Path("clip.mkv"), edits=tuple(edits)) for edits in groups]
    results.append(build_comparison(Path("clip.mkv"), audio=Audio("differs", ((0, 1),), ((1, 2),))))
    regions = [Region(kind, (0, 0), Box(5, 5, 9, 9), (0, 0), VIEW) for kind in ("face", "original-overlay")]
    results.append(build_comparison(Path("still.png"), regions=tuple(regions)))

    text = forensictool.write_report(results, "report").read_text()

    findings = [finding for result in results for finding in list_findings(result)]
    assert len(findings) == 16
    assert [finding.title for finding in findings if f".</b> {finding.title}: " not in text] == []
    assert text.count('class="player"') == 4
