// Serves Showdown's simulator over stdin and stdout: one JSON line in, one out. The argument is the package's folder.
// It drives Battle objects directly. Showdown's text commands, among them `>eval`, are never parsed.
"use strict";
const path = require("path");
const readline = require("readline");

const load = (name) => require(path.join(process.argv[2], "dist", "sim", name));
const { Dex } = load("dex");
const { Battle, extractChannelMessages } = load("battle");
const { Teams } = load("teams");

const SIDES = ["p1", "p2"];
const battles = new Map();
let lines; // what each side is told in answer to the present call

function send(type, data) {
  const text = Array.isArray(data) ? data.join("\n") : data;
  if (type === "update") {
    // The log holds both sides' secrets, such as exact hit points.
    const channels = extractChannelMessages(text, [1, 2]);
    lines.forEach((own, side) => own.push(...channels[side + 1]));
  } else if (type === "sideupdate") {
    const [side, ...rest] = text.split("\n");
    lines[SIDES.indexOf(side)].push(...rest);
  }
}

const calls = {
  start({ id, format, seed, players }) {
    lines = [[], []];
    const battle = new Battle({ formatid: format, seed, send });
    battles.set(id, battle);
    SIDES.forEach((side, index) => battle.setPlayer(side, { ...players[index], name: side }));
    battle.sendUpdates();
    return lines;
  },

  choose({ id, choices }) {
    lines = [[], []];
    const battle = battles.get(id);
    for (const [side, choice] of choices) battle.choose(SIDES[side], choice);
    battle.sendUpdates();
    return lines;
  },

  log({ id, since }) {
    const { log } = battles.get(id);
    return { lines: extractChannelMessages(log.slice(since).join("\n"), [0])[0], length: log.length };
  },

  format({ format }) {
    const found = Dex.formats.get(format);
    if (found.id !== format || !found.exists || found.effectType !== "Format") return null;
    const rules = Dex.formats.getRuleTable(found);
    const unusual = found.debug || rules.has("teampreview") || rules.has("exacthpmod") || rules.maxTeamSize > 6;
    const gen = Dex.forFormat(found).gen;
    return { random: !!found.team, plain: found.gameType === "singles" && found.mod === `gen${gen}` && !unusual };
  },

  team({ format, text }) {
    const validator = load("team-validator").TeamValidator.get(format);
    const team = Teams.import(text);
    if (!team || !team.length) return { problems: ["It holds no Pokémon."] };
    for (const set of team) {
      // A nickname is the only free text that would reach the battle's log.
      set.species = set.species || set.name;
      set.name = "";
      // Exports of these generations leave out EVs that are at their maximum.
      if (validator.gen <= 2 && !Object.values(set.evs || {}).some(Boolean)) {
        set.evs = { hp: 252, atk: 252, def: 252, spa: 252, spd: 252, spe: 252 };
      }
    }
    const problems = validator.validateTeam(team);
    if (problems) return { problems };
    if (new Set(team.map((set) => validator.dex.species.get(set.species).baseSpecies)).size < team.length) {
      return { problems: ["It has two of one species, which an observation cannot tell apart."] };
    }
    return { packed: Teams.pack(team) };
  },
};

process.on("SIGINT", () => {}); // Ctrl-C reaches the whole group; this process ends when its input does
process.stdout.on("error", () => process.exit());
readline.createInterface({ input: process.stdin }).on("line", (line) => {
  const { call, forget, ...request } = JSON.parse(line);
  for (const id of forget) battles.delete(id);
  let reply;
  try {
    reply = { result: calls[call](request) };
  } catch (error) {
    reply = { error: String(error).split("\n")[0] };
  }
  process.stdout.write(JSON.stringify(reply) + "\n");
});
