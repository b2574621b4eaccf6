// Playing takes, the keyboard, and dropped files. The rest of the page is Gradio's.
window.unhiss = (() => {
  const DECODED_SECONDS = 60; // Shorter sounds and all loops play from memory, without a gap.
  const MOST_DECODED = 48, SEEK_SECONDS = 5, SHORTEST_TO_SEEK = 4, UPLOADS_AT_ONCE = 3;
  const decoded = new Map(), remembered = { ...sessionStorage };
  let context, playing, dragStart, wasDragged;

  const all = (selector) => [...document.querySelectorAll(selector)];
  const shown = (selector) => all(selector).filter((element) => element.offsetParent);
  const secondsOf = (card) => Number(card.dataset.seconds);
  const isDecoded = (card) => "loop" in card.dataset || secondsOf(card) <= DECODED_SECONDS;
  const audio = () => (context ??= new AudioContext());

  function gradioOf(element) {
    while (element && !element.gradio) element = element.parentElement;
    return element.gradio;
  }

  function decode(url) {
    if (!decoded.has(url)) {
      const bytes = fetch(url).then((response) => response.arrayBuffer());
      decoded.set(url, bytes.then((data) => audio().decodeAudioData(data)));
      decoded.get(url).catch(() => decoded.delete(url));
      if (decoded.size > MOST_DECODED) decoded.delete(decoded.keys().next().value);
    }
    return decoded.get(url);
  }

  // Playing

  function stop() {
    playing?.stop?.();
    playing = null;
    draw();
  }

  async function play(card, from = 0) {
    stop();
    const url = card.dataset.sound, loop = "loop" in card.dataset;
    const now = (playing = { url, position: () => from });
    const ended = () => playing === now && stop();
    try {
      if (isDecoded(card)) {
        const [buffer] = await Promise.all([decode(url), audio().resume()]);
        if (playing !== now) return;
        const source = new AudioBufferSourceNode(context, { buffer, loop });
        const start = context.currentTime - from;
        source.connect(context.destination);
        source.onended = ended;
        source.start(0, from);
        now.stop = () => source.stop();
        now.position = () => (context.currentTime - start) % buffer.duration;
      } else {
        const element = Object.assign(new Audio(url), { currentTime: from, onended: ended });
        now.stop = () => element.pause();
        now.position = () => element.currentTime;
        await element.play();
      }
      draw();
    } catch {
      if (playing === now) card.querySelector(".length").textContent = "cannot be played";
      ended();
    }
  }

  // Gradio redraws cards at any time, so each frame finds them again.
  function draw() {
    cancelAnimationFrame(draw.next);
    for (const card of all(".take")) {
      const player = card.querySelector(".player"), isOn = card.dataset.sound === playing?.url;
      if (player.ariaPressed !== String(isOn)) player.ariaPressed = String(isOn);
      if (isOn) player.style.setProperty("--at", playing.position() / card.dataset.drawn);
    }
    if (playing) draw.next = requestAnimationFrame(draw);
  }

  function shareAt(player, event) {
    const box = player.getBoundingClientRect();
    return Math.min(1, Math.max(0, (event.clientX - box.left) / box.width));
  }

  function press(player, event) {
    const card = player.closest(".take"), seconds = secondsOf(card);
    const pair = [...(card.closest(".pair")?.querySelectorAll(".take") ?? [])];
    const isLong = seconds >= SHORTEST_TO_SEEK && !("loop" in card.dataset);
    const isOnButton = !event.detail || event.clientX - player.getBoundingClientRect().left < 48;
    const isOn = card.dataset.sound === playing?.url;
    if (!isOn && pair.some((other) => other.dataset.sound === playing?.url)) {
      play(card, playing.position());
    } else if (isLong && !isOnButton && isOn) {
      play(card, shareAt(player, event) * seconds);
    } else if (isOn && (isLong || "loop" in card.dataset)) {
      stop();
    } else {
      play(card); // A hit starts over, as on a drum pad.
    }
  }

  // Clicks and keys

  document.addEventListener("click", (event) => {
    if (event.target.matches?.("summary")) {
      event.target.parentElement.staysOpen = !event.target.parentElement.open;
    }
    const button = event.target.closest?.("button");
    if (!button) return;
    if (button.matches(".player")) {
      if (!wasDragged) press(button, event);
      wasDragged = false;
    } else if (button.dataset.event && event.detail < 2) {
      const pressed = button.ariaPressed === "false";
      if (button.ariaPressed) button.ariaPressed = String(pressed);
      const id = button.closest("[data-id]").dataset.id;
      gradioOf(button).send(button.dataset.event, { id, pressed });
    } else if ("copy" in button.dataset) {
      getSelection().selectAllChildren(button.parentElement.querySelector("code"));
      document.execCommand("copy"); // navigator.clipboard is absent from pages on other machines.
    } else if ("word" in button.dataset) {
      const prompt = document.querySelector("#prompt :is(input, textarea)");
      prompt.value = `${prompt.value} ${button.textContent}`.trim();
      prompt.dispatchEvent(new Event("input", { bubbles: true }));
    }
  });

  // Gradio's lists would take the focus as it leaves them, and open again at any key.
  document.addEventListener("keydown", (event) => {
    if (event.target.role !== "combobox") return;
    const isShortcut = event.target.readOnly && /^[g1-9]$/i.test(event.key);
    if (isShortcut) event.target.blur();
    if (event.key === "Tab") all("[role=listbox]").forEach((list) => (list.tabIndex = -1));
    if (event.key === "Tab" || isShortcut) event.stopPropagation();
    if (isShortcut) obey(event);
  }, true);

  document.addEventListener("keydown", obey);

  function obey(event) {
    const isTyping = event.target.matches("textarea, input:not([type=radio], [type=checkbox], [readonly])");
    if (event.key === "Escape") {
      if (isTyping && !event.isComposing) event.target.blur(); // So that 1 to 9 play.
      return stop();
    }
    if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
    const card = event.target.closest(".take");
    const step = { ArrowLeft: -SEEK_SECONDS, ArrowRight: SEEK_SECONDS }[event.key];
    const player = shown(":is(#latest, #favourites, #restored, #previews) .player")[event.key - 1];
    if (player) {
      player.focus();
      player.click();
    } else if (step && card && card.dataset.sound === playing?.url) {
      play(card, Math.max(0, playing.position() + step));
    } else if (!event.repeat) {
      const own = { f: ".star", m: "[data-event=more]", s: "[data-event=shape]", d: ".download" };
      const key = event.key.toLowerCase();
      (key === "g" ? shown("#generate")[0] : own[key] && card?.querySelector(own[key]))?.click();
    }
  }

  // A drag over the sound that is being shaped marks a span. Any other take drags out as a file.

  document.addEventListener("pointerdown", (event) => {
    const player = event.target.closest?.("#source .player");
    dragStart = player ? { player, share: shareAt(player, event) } : null;
    wasDragged = false;
  });

  function span(event) {
    const ends = [dragStart.share, shareAt(dragStart.player, event)];
    return [Math.min(...ends), Math.max(...ends)];
  }

  function markSpan(player, start, end) {
    player.querySelector(".span").style.cssText = `left:${100 * start}%;right:${100 - 100 * end}%`;
  }

  document.addEventListener("pointermove", (event) => {
    if (!dragStart || !event.buttons) return;
    const [start, end] = span(event);
    wasDragged ||= end - start > 0.01;
    if (wasDragged) markSpan(dragStart.player, start, end);
  });

  document.addEventListener("pointerup", (event) => {
    if (dragStart && wasDragged) {
      const seconds = secondsOf(dragStart.player.closest(".take"));
      const [start, end] = span(event).map((share) => Number((share * seconds).toFixed(2)));
      gradioOf(dragStart.player).send("span", { start, end });
    }
    dragStart = null;
  });

  document.addEventListener("dragstart", (event) => {
    if (dragStart) return event.preventDefault();
    const link = event.target.closest?.(".take")?.querySelector(".download");
    if (link) event.dataTransfer.setData("DownloadURL", `audio/wav:${link.download}:${link.href}`);
  });

  // Dropped files

  async function filesIn(entry) {
    if (entry.isFile) return [[await new Promise((x, y) => entry.file(x, y)), entry.fullPath]];
    const reader = entry.createReader(), found = [];
    for (let some; (some = await new Promise((x, y) => reader.readEntries(x, y))).length; ) {
      for (const inner of some) found.push(...(await filesIn(inner)));
    }
    return found;
  }

  async function bring(zone, everything) {
    const { send, upload } = gradioOf(zone), status = zone.querySelector("[role=status]");
    const waiting = everything.filter(([, name]) => !/(^|\/)(\.|__MACOSX\/)/.test(name));
    const [usual, count, files] = [status.textContent, waiting.length, []];
    const large = waiting.find(([file]) => file.size > zone.dataset.megabytes * 1e6);
    if (large) {
      const problem = `${large[0].name} is over ${zone.dataset.megabytes} MB. Cut it, or use the commands.`;
      return send("files", { problem });
    }
    const worker = async () => {
      for (let next; (next = waiting.shift()); ) {
        status.textContent = `Copying ${count - waiting.length} of ${count}`;
        files.push({ path: (await upload(new File([next[0]], "upload"))).path, name: next[1] });
      }
    };
    try {
      await Promise.all(Array.from({ length: UPLOADS_AT_ONCE }, worker));
      send("files", { files });
    } catch (error) {
      send("files", { problem: `The upload failed: ${error.message}. Try again.` });
    }
    status.textContent = usual;
  }

  document.addEventListener("change", (event) => {
    const zone = event.target.closest(".drop"), files = [...(event.target.files ?? [])];
    if (!zone || !files.length) return;
    bring(zone, files.map((file) => [file, file.webkitRelativePath || file.name]));
    event.target.value = "";
  });

  for (const name of ["dragover", "dragleave", "drop"]) {
    document.addEventListener(name, async (event) => {
      if (!event.dataTransfer.types.includes("Files")) return;
      event.preventDefault(); // A file that misses the zone must not replace the page.
      const [zone] = shown(".drop");
      zone?.classList.toggle("over", name === "dragover");
      if (!zone || name !== "drop") return;
      const found = [...event.dataTransfer.items].map((item) => {
        const entry = item.webkitGetAsEntry(), file = item.getAsFile();
        return entry?.isDirectory ? filesIn(entry) : file ? [[file, file.name]] : [];
      });
      bring(zone, (await Promise.all(found)).flat());
    });
  }

  // What follows a redraw

  let latest;
  new MutationObserver(() => {
    for (const card of all("#latest .take:not([data-ready])").filter(isDecoded)) {
      const url = card.dataset.sound;
      const ready = () => card.dataset.sound === url && (card.dataset.ready = "");
      decode(url).then(ready, () => {});
    }
    for (const details of all("details:not([open])")) details.open = details.staysOpen;
    const newest = document.querySelector("#latest .batch")?.dataset.id;
    if (latest && newest && newest !== latest) {
      stop();
      show("#latest");
    }
    latest = newest ?? "none";
  }).observe(document.body, { subtree: true, childList: true, attributeFilter: ["data-id", "open"] });

  function show(selector) {
    const behavior = matchMedia("(prefers-reduced-motion)").matches ? "instant" : "smooth";
    document.querySelector(selector)?.scrollIntoView({ block: "nearest", behavior });
  }

  return {
    show,
    showShaping() {
      setTimeout(() => { // Its controls are drawn a moment after it appears.
        document.querySelector("#source .player")?.focus({ preventScroll: true });
        show("#shaping");
      }, 150);
    },
    showSpan(isShown, start, end) {
      const card = document.querySelector("#source .take");
      if (card && isShown) markSpan(card, start / secondsOf(card), end / secondsOf(card));
      else card?.querySelector(".span").removeAttribute("style");
    },
    setBusy(id, isBusy) {
      document.getElementById(id).ariaBusy = String(isBusy);
    },
    download(href) {
      if (href) Object.assign(document.createElement("a"), { href, download: "" }).click();
    },
    remember(name, value) {
      sessionStorage.setItem(name, JSON.stringify(value));
    },
    recall: (name, usual) => remembered[name] ? JSON.parse(remembered[name]) : usual,
    enter(tab) {
      stop();
      const address = new URL(location);
      address.searchParams.set("tab", tab);
      history.replaceState(null, "", address);
    },
  };
})();
