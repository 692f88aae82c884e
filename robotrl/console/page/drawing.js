// Elements, pictures and charts. Text only ever reaches the page as textContent.
const percent = (share) => `${Math.round(100 * share)}%`;
const colour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`);

function element(tag, text = "", className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

function show(id, value, format = String) {
  const text = value === null || value === undefined ? "–" : format(value);
  if ($(id).textContent !== text) $(id).textContent = text;
}

function valueList(values) {
  const list = element("dl", "", "values");
  for (const [name, numbers] of Object.entries(values)) {
    const line = element("dd");
    line.append(...numbers.map((number) => element("span", number?.toFixed(3) ?? "–")));
    list.append(element("dt", name), line);
  }
  return list;
}

// Fills `holder` with a canvas for each camera. Gives a function that cuts the server's strip into them.
function cameraViews(holder) {
  const canvases = task.cameras.map(({ name, width, height }) => {
    const figure = holder.appendChild(element("figure"));
    const canvas = Object.assign(element("canvas"), { width, height });
    figure.append(canvas, element("figcaption", `${name} · ${width} × ${height}`));
    return canvas;
  });
  return (strip) => {
    let left = 0;
    for (const canvas of strip ? canvases : []) {
      canvas.getContext("2d").drawImage(strip, -left, 0);
      left += canvas.width;
    }
    strip?.close();
  };
}

// Each line has values, a tone, and optionally the `top` and `bottom` of its scale. `bands` are shaded.
function chart(canvas, lines, { bands = [], cursor = null } = {}) {
  const [width, height] = [canvas.clientWidth, canvas.clientHeight];
  Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  const gaps = Math.max(1, lines[0].values.length - 1);
  const x = (index) => 1 + ((width - 2) * index) / gaps;
  pen.fillStyle = colour("line");
  for (const level of [2, height - 2]) pen.fillRect(0, level, width, 1);
  Object.assign(pen, { fillStyle: colour("warm"), globalAlpha: 0.16, lineWidth: 2, lineJoin: "round" });
  pen.beginPath();
  bands.forEach((shaded, index) => shaded && pen.rect(x(index - 1), 0, width / gaps, height));
  pen.fill();
  for (const { values, tone, top = 1, bottom = 0 } of lines) {
    const y = (value) => height - 2 - ((height - 4) * (value - bottom)) / (top - bottom);
    const points = values.flatMap((value, index) => (value === null ? [] : [[x(index), y(value)]]));
    if (!points.length) continue;
    pen.beginPath();
    points.forEach((point) => pen.lineTo(...point));
    Object.assign(pen, { strokeStyle: colour(tone), fillStyle: colour(tone), globalAlpha: 1 });
    pen.stroke();
    pen.lineTo(points.at(-1)[0], height - 2);
    pen.lineTo(points[0][0], height - 2);
    pen.globalAlpha = 0.08;
    pen.fill();
  }
  Object.assign(pen, { fillStyle: colour("text"), globalAlpha: 0.8 });
  if (cursor !== null) pen.fillRect(x(cursor) - 0.5, 0, 1, height);
}
