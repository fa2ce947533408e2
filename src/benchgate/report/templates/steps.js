// Opens one task's trials side by side. Every text goes in as a text node, never as markup.
const dialog = document.querySelector("#steps");
const make = (tag, className, ...children) => {
  const element = Object.assign(document.createElement(tag), { className });
  element.append(...children);
  return element;
};

function draw(view, shown) {
  const trials = shown.map(n => view.trials[n]);
  const differences = shown.slice(1).map(n => view.differences[`${shown[0]} ${n}`]).filter(Boolean);
  const alone = new Set(trials.map(trial => trial.route)).size === 1;
  const row = (label, className, linesOf) => make("div", `step ${className}`, make("h3", "", label), ...trials.map(trial => {
    const cell = make("div", "cell", ...(linesOf(trial) ?? []).map(([style, text]) => make("p", style, text)));
    cell.dataset.route = alone ? trial.name : trial.route;
    return cell;
  }));
  const chooser = (trial, column) => {
    const select = make("select", "");
    view.trials.forEach((other, n) => other.route === trial.route &&
      select.add(new Option(`${other.name}${other.rerun ? " (rerun)" : ""}: ${other.result}`, n, false, other === trial)));
    select.onchange = () => {
      draw(view, shown.with(column, +select.value));
      dialog.querySelectorAll("select")[column].focus();
    };
    const link = Object.assign(make("a", "note", "its files"), { href: trial.link });
    return make("label", "", make("b", "", trial.route), ...(trial.link ? [" ", link] : []), select);
  };
  const rows = Array.from({ length: Math.max(...trials.map(trial => trial.steps.length)) }, (_, n) => {
    const differs = differences.some(([step]) => step === n + 1);
    return row(`Step ${n + 1}${differs ? ": the first difference" : ""}`, differs ? "differs" : "", trial => trial.steps[n]);
  });
  const sentences = differences.map(([step, sentence]) => {
    const jump = make("button", "", "Show");
    jump.onclick = () => rows[step - 1].scrollIntoView();
    return make("p", "difference", sentence, ...(step > 1 ? [" ", jump] : []));
  });
  const unknown = [...new Set(trials.flatMap(trial => trial.unknown))].map(text =>
    `${trials.filter(trial => trial.unknown.includes(text)).map(trial => trial.name).join(", ")}: ${text}`);
  dialog.style.setProperty("--columns", trials.length);
  dialog.querySelector("h2 span").textContent = view.task;
  dialog.querySelector(".trials").replaceChildren(
    make("div", "step", ...trials.map(chooser)),
    ...sentences,
    ...[...unknown, ...view.notes].map(text => make("p", "note", text)),
    row("How it ended", "ending", trial => trial.ending),
    ...rows,
  );
}

for (const grid of document.querySelectorAll(".grid")) grid.addEventListener("click", event => {
  const target = event.target.closest("tr[data-view] :is(a, button)");
  if (!target || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  const row = target.closest("tr"), marks = [...row.querySelectorAll("a")];
  const view = JSON.parse(document.getElementById(`view-${row.dataset.view}`).textContent);
  const shown = [...view.shown];
  view.trials.forEach((trial, n) => {
    const mark = trial.rerun ? null : marks.shift();
    trial.link = mark?.href;
    if (mark === target && !shown.includes(n)) shown[shown.findLastIndex(other => view.trials[other].route === trial.route)] = n;
  });
  draw(view, shown);
  dialog.showModal();
  dialog.scrollTop = 0;
});
dialog.addEventListener("click", event => event.target === dialog && dialog.close());
