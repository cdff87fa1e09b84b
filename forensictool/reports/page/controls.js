for (const viewer of document.querySelectorAll(".viewer")) {
  const top = viewer.querySelector(".top");
  const slider = viewer.querySelector("input");
  const button = viewer.querySelector("button");
  let timer = null;

  const reveal = (percent) => (top.style.clipPath = `inset(0 ${100 - percent}% 0 0)`);
  const stop = () => {
    clearInterval(timer);
    timer = null;
    button.setAttribute("aria-pressed", "false");
    reveal(slider.value);
  };
  slider.addEventListener("input", stop);
  button.addEventListener("click", () => {
    if (timer) return stop();
    let shown = true;
    reveal(100);
    button.setAttribute("aria-pressed", "true");
    timer = setInterval(() => reveal((shown = !shown) ? 100 : 0), 400);
  });
}

const overview = document.querySelector(".overview");
if (overview) {
  const body = overview.tBodies[0];
  const rows = [...body.rows];
  const [search, outcome, count] = document.querySelector(".filters").children;
  const collator = new Intl.Collator(undefined, { numeric: true });

  const filterRows = () => {
    for (const row of rows) {
      const hasText = row.textContent.toLowerCase().includes(search.value.toLowerCase());
      row.hidden = !hasText || (outcome.value !== "" && row.dataset.outcome !== outcome.value);
    }
    count.value = `${rows.filter((row) => !row.hidden).length} of ${rows.length} shown`;
  };
  search.addEventListener("input", filterRows);
  outcome.addEventListener("input", filterRows);

  const headers = [...overview.tHead.rows[0].cells];
  for (const header of headers) {
    header.addEventListener("click", () => {
      const sign = header.ariaSort === "ascending" ? -1 : 1;
      for (const other of headers) other.ariaSort = null;
      header.ariaSort = sign > 0 ? "ascending" : "descending";
      const getKey = (row) => row.cells[header.cellIndex].dataset.key ?? row.cells[header.cellIndex].textContent;
      body.append(...rows.toSorted((a, b) => sign * collator.compare(getKey(a), getKey(b))));
    });
  }
}
