// One video holds both clips side by side, and their audio as its two channels; see analyses/player.py.
const DIFFERENCE_GAIN = 4;
const LEAD_IN_S = 1.5;
const FLICKER_INTERVAL_MS = 400;

/** Return the index of the last of the ascending `values` that is at most `target`, or 0. */
function findIndexAt(values, target) {
  let [low, high] = [0, values.length - 1];
  while (low < high) {
    const middle = (low + high + 1) >> 1;
    if (values[middle] <= target) low = middle;
    else high = middle - 1;
  }
  return low;
}

function formatTime(timeS) {
  const hundredths = Math.round(timeS * 100);
  return `${Math.floor(hundredths / 6000)}:${((hundredths % 6000) / 100).toFixed(2).padStart(5, "0")}`;
}

/** Replace the RGBA `reference` with its difference from `questioned`, after a linear fit of each channel. */
function subtractPixels(questioned, reference) {
  const isCovered = (index) => reference[index] + reference[index + 1] + reference[index + 2] > 6;
  const fits = [0, 1, 2].map((channel) => {
    let [count, sumX, sumY, sumXX, sumXY] = [1e-9, 0, 0, 0, 0];
    for (let index = 0; index < reference.length; index += 4 * 7) {
      if (!isCovered(index)) continue;
      const [x, y] = [reference[index + channel], questioned[index + channel]];
      count += 1, sumX += x, sumY += y, sumXX += x * x, sumXY += x * y;
    }
    const gain = (sumXY - (sumX * sumY) / count + count) / (sumXX - (sumX * sumX) / count + count);
    return [gain, (sumY - gain * sumX) / count];
  });
  for (let index = 0; index < reference.length; index += 4) {
    const scale = isCovered(index) ? DIFFERENCE_GAIN : 0;
    for (let channel = 0; channel < 3; channel++) {
      const expected = fits[channel][0] * reference[index + channel] + fits[channel][1];
      reference[index + channel] = scale * Math.abs(questioned[index + channel] - expected);
    }
  }
}

function setUpPlayer(player) {
  const table = JSON.parse(player.dataset.frames);
  const [width, height] = table.size;
  const outlineFrames = table.outlines.map(([frame]) => frame);
  const video = player.querySelector("video");
  const canvases = [...player.querySelectorAll("canvas")];
  const contexts = canvases.map((canvas) => canvas.getContext("2d", { willReadFrequently: true }));
  const snapshot = new OffscreenCanvas(2 * width, height).getContext("2d", { willReadFrequently: true });
  const [readouts, titles] = ["output", "b"].map((tag) => player.querySelectorAll(`.panels ${tag}`));
  const labels = [...titles].map((title) => title.textContent);
  const [audio, view, zoom] = ["audio", "view", "zoom"].map((name) => player.querySelector(`[name=${name}]`));
  const position = player.querySelector(".track input");
  const playButton = player.querySelector(".play");
  const center = { x: 0.5, y: 0.5 }; // of the zoomed area, as fractions of the frame
  let [shownIndex, targetIndex, isFlickered, gains, audioContext] = [0, 0, false, null, null];

  const limitCenter = (value) => Math.min(Math.max(value, 0.5 / zoom.value), 1 - 0.5 / zoom.value);

  function drawFrame() {
    if (video.readyState < video.HAVE_CURRENT_DATA) return;
    const scale = Number(zoom.value);
    const [left, top] = [(limitCenter(center.x) - 0.5 / scale) * width, (limitCenter(center.y) - 0.5 / scale) * height];
    const halves = [0, view.value === "flicker" && isFlickered ? 0 : 1];
    const hasReference = table.originalFrames[shownIndex] >= 0;
    snapshot.drawImage(video, 0, 0); // a playing video could advance between two reads
    contexts.forEach((context, panel) => {
      context.setTransform(scale, 0, 0, scale, -left * scale, -top * scale);
      context.imageSmoothingEnabled = scale < 3;
      context.drawImage(snapshot.canvas, halves[panel] * width, 0, width, height, 0, 0, width, height);
      const [frames, times] = halves[panel]
        ? [table.originalFrames, table.originalTimes]
        : [table.suspectFrames, table.suspectTimes];
      titles[panel].textContent = labels[halves[panel]];
      readouts[panel].value =
        frames[shownIndex] < 0 ? "No matching footage" : `${formatTime(times[shownIndex])}, frame ${frames[shownIndex]}`;
    });
    if (view.value === "difference" && hasReference) {
      const [questioned, reference] = contexts.map((context) => context.getImageData(0, 0, width, height));
      subtractPixels(questioned.data, reference.data);
      contexts[1].putImageData(reference, 0, 0);
      titles[1].textContent = `Difference (amplified ${DIFFERENCE_GAIN}×)`;
    } else if (view.value === "mask") {
      drawMask(contexts[0]);
      titles[0].textContent = "Questioned video, detected differences in red";
    }
    player.classList.toggle("zoomed", scale > 1);
    position.value = table.suspectTimes[shownIndex];
  }

  function drawMask(context) {
    const frame = table.suspectFrames[shownIndex];
    const [firstFrame, polygons] = table.outlines[findIndexAt(outlineFrames, frame)] ?? [Infinity, []];
    if (firstFrame > frame) return;
    context.beginPath();
    for (const polygon of polygons) {
      for (let index = 0; index < polygon.length; index += 2) {
        const [x, y] = [polygon[index], polygon[index + 1]].map((value) => (value + 0.5) * table.outlineScale);
        if (index) context.lineTo(x, y);
        else context.moveTo(x, y);
      }
      context.closePath();
    }
    Object.assign(context, { fillStyle: "#ff1e1e66", strokeStyle: "#ff1e1e", lineWidth: 2 / zoom.value });
    context.fill("evenodd");
    context.stroke();
  }

  function showFrameAt(timeS) {
    shownIndex = findIndexAt(table.times, timeS + 0.001);
    if (!video.paused && !video.seeking) targetIndex = shownIndex;
    drawFrame();
  }

  function followFrames(_, metadata) {
    showFrameAt(metadata.mediaTime);
    video.requestVideoFrameCallback(followFrames);
  }

  function seekToIndex(index) {
    targetIndex = Math.min(Math.max(index, 0), table.times.length - 1);
    video.currentTime = table.times[targetIndex] + 0.002;
  }

  const seekToTime = (timeS) => seekToIndex(findIndexAt(table.suspectTimes, timeS + 0.002));

  function centerOnRegion(marker) {
    if (marker?.dataset.x) Object.assign(center, { x: Number(marker.dataset.x), y: Number(marker.dataset.y) });
  }

  function stepFrames(count) {
    video.pause();
    seekToIndex(targetIndex + count);
  }

  function selectAudio() {
    gains?.forEach((node, channel) => (node.gain.value = Number(channel === Number(audio.value))));
  }

  // A browser starts an AudioContext only after a click or a key.
  function startPlaying() {
    if (!gains) {
      audioContext = new AudioContext();
      const splitter = audioContext.createMediaElementSource(video).connect(audioContext.createChannelSplitter(2));
      gains = [0, 1].map((channel) => splitter.connect(audioContext.createGain(), channel));
      for (const node of gains) node.connect(audioContext.destination);
      selectAudio();
    }
    audioContext.resume();
    video.play().catch(() => {}); // rejected if it is paused before it starts
  }

  const togglePlaying = () => (video.paused ? startPlaying() : video.pause());

  video.requestVideoFrameCallback(followFrames);
  for (const type of ["loadeddata", "seeked"]) video.addEventListener(type, () => showFrameAt(video.currentTime));
  for (const type of ["play", "pause"]) {
    video.addEventListener(type, () => (playButton.textContent = video.paused ? "Play" : "Pause"));
  }
  playButton.addEventListener("click", togglePlaying);
  audio.addEventListener("input", selectAudio);
  for (const control of [view, zoom]) control.addEventListener("input", drawFrame);
  position.addEventListener("input", () => seekToTime(Number(position.value)));
  setInterval(() => {
    isFlickered = !isFlickered;
    if (view.value === "flicker") drawFrame();
  }, FLICKER_INTERVAL_MS);
  for (const button of player.querySelectorAll("[data-step]")) {
    button.addEventListener("click", () => stepFrames(Number(button.dataset.step)));
  }
  for (const marker of player.querySelectorAll(".marker")) {
    marker.addEventListener("click", () => {
      centerOnRegion(marker);
      seekToTime(Number(marker.dataset.time));
    });
  }
  for (const button of player.closest(".file").querySelectorAll(".play-from")) {
    button.addEventListener("click", () => {
      player.scrollIntoView({ block: "center" });
      seekToTime(Number(button.dataset.time) - LEAD_IN_S);
      startPlaying();
    });
  }
  for (const canvas of canvases) {
    canvas.addEventListener("pointermove", (event) => {
      if (!event.buttons) return;
      center.x = limitCenter(center.x) - event.movementX / canvas.clientWidth / zoom.value;
      center.y = limitCenter(center.y) - event.movementY / canvas.clientHeight / zoom.value;
      drawFrame();
    });
  }
  player.addEventListener("keydown", (event) => {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (event.target.matches(".controls :is(select, input)")) return;
    if (step) stepFrames(step);
    else if (event.key === " " && !event.target.matches(".controls button")) togglePlaying();
    else return;
    event.preventDefault();
  });
  centerOnRegion(player.querySelector(".marker[data-x]"));
  showFrameAt(0);
}

document.querySelectorAll(".player").forEach(setUpPlayer);
