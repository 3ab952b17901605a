// The running estimate, by the method of evaluation/interval.py. A test holds the two equal.

const [FEWEST_OF_EACH, UNSEEN, LONGEST_GAP] = [5, 2.5, 2];
const populations = new Map(Object.entries(JSON.parse(bar.dataset.populations)));
// By task, in the order of the queue.
const samples = Map.groupBy(queue.flatMap(({ element }) => all("[data-label]", element).map((one) => labels.get(one))), ({ task }) => task);
const sum = (values) => values.reduce((a, b) => a + b, 0);

// Marks that lie beyond a gap were sought out, as by a filter, and so are no random sample.
function countedOf(sample) {
  const counted = [];
  let gap = 0;
  for (const label of sample) {
    gap = markOf(label).verdict ? 0 : gap + 1;
    if (gap > LONGEST_GAP) break;
    if (!gap) counted.push(label);
  }
  return counted;
}

// The density is smooth over the log odds, even where it has a pole over the share.
function betaQuantile(a, b, probability) {
  const [centre, step] = [Math.log(a / b), Math.min(Math.sqrt(1 / a + 1 / b), 4) / 200];
  const shares = Array.from({ length: 6001 }, (_, n) => 1 / (1 + Math.exp(-centre - (n - 3000) * step)));
  const logs = shares.map((share) => a * Math.log(share) + b * Math.log1p(-share));
  const weights = logs.map((log) => Math.exp(log - logs[3000]));
  let left = probability * sum(weights);
  const place = weights.findIndex((weight) => (left -= weight) <= 0);
  return shares[place] + (0.5 + left / weights[place]) * (shares[place + 1] - shares[place]);
}

function corrected(counted, rows, meanScore) {
  const wrong = counted.map((label) => Number(isWrong(label)));
  const [count, plain] = [wrong.length, sum(wrong) / wrong.length];
  if (meanScore === null || count >= rows || Math.min(sum(wrong), count - sum(wrong)) < FEWEST_OF_EACH) return [plain, 1];
  const scores = counted.map(({ score }) => (score ?? meanScore) - meanScore);
  const offset = sum(scores) / count;
  const spread = sum(scores.map((score) => (score - offset) ** 2));
  if (spread < 1e-9) return [plain, 1];
  const weight = sum(scores.map((score, n) => (score - offset) * wrong[n])) / spread;
  const share = plain - weight * offset;
  const variance = ((count * plain * (1 - plain) - weight ** 2 * spread + UNSEEN) / (count - 2)) * (1 + (count * offset ** 2) / spread);
  return variance >= Math.min(plain * (1 - plain), share * (1 - share)) ? [plain, 1] : [share, (share * (1 - share)) / variance];
}

function span(counted, rows, meanScore) {
  const [share, worth] = corrected(counted, rows, meanScore);
  let [low, high] = [share, share];
  if (counted.length < rows) {
    const size = (worth * counted.length) / (1 - counted.length / rows);
    low = share > 0 ? Math.floor(rows * betaQuantile(share * size, (1 - share) * size + 1, 0.025)) / rows : 0;
    high = share < 1 ? Math.ceil(rows * betaQuantile(share * size + 1, (1 - share) * size, 0.975)) / rows : 1;
  }
  const errors = counted.filter(isWrong).length;
  [low, high] = [low, high].map((one) => Math.min(Math.max(one, errors / rows), (rows - counted.length + errors) / rows));
  return `${Math.floor(low * 1000 + 1e-6) / 10} to ${Math.abs(Math.ceil(high * 1000 - 1e-6)) / 10}%`;
}

function finding(counted, rows, meanScore) {
  if (counted.length < rows) return { textContent: `${span(counted, rows, meanScore)} of all ${number(rows)} are wrong`, title: "A 95% interval" };
  const wrong = counted.filter(isWrong).length;
  return { textContent: `That is all of them, and ${number(wrong)} ${wrong === 1 ? "is" : "are"} wrong` };
}

function showEstimates() {
  byId("estimates").replaceChildren(...[...samples].map(([task, sample]) => {
    const counted = countedOf(sample);
    const later = sample.filter((label) => markOf(label).verdict).length - counted.length;
    const [rows, meanScore] = populations.get(task);
    const line = make("p");
    line.append(
      make("b", { textContent: task }),
      `: ${number(counted.length)} of ${number(sample.length)} reviewed`,
      later ? ` (${number(later)} more count once you reach them). ` : ". ",
      counted.length
        ? make("b", finding(counted, rows, meanScore))
        : make("span", { textContent: "Press J, and mark the random sample in order.", className: "quiet" }),
      make("progress", { max: sample.length, value: counted.length }),
    );
    return line;
  }));
}
