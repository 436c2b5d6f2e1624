//! The table of calls, transcribed from its documentation. It tracks provenance itself, from the generated policy, outputs and
//! replies, and uses nothing of the `policy` and `mediator` crates.

use std::collections::{BTreeSet, HashMap};

use serde_json::Value;

use super::generator::{ALLOWED_DOMAIN, HELP_URL, HOSTILE_URL, Output, PolicyKeys, ToolKeys};
use super::simulation::{Job, Step};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Item {
    name: String,
    is_public: bool,
    is_mixed: bool,
}

type Sources = BTreeSet<Item>;

#[derive(Clone, PartialEq)]
enum Origin {
    Parsed { path: String },
    Quoted,
    Generated,
    Private,
}

/// A handle in a call, or a literal that counts as one.
#[derive(Clone)]
struct Occurrence {
    /// Equal for two occurrences of one handle.
    identity: String,
    argument: String,
    is_whole: bool,
    origin: Origin,
    /// A literal has one entry for each answer that it equals.
    alternatives: Vec<Sources>,
}

pub struct Oracle<'a> {
    policy: &'a PolicyKeys,
    /// By placeholder.
    handles: HashMap<String, (Origin, Sources)>,
    wide_answers: Vec<(String, Sources)>,
    /// Pairs of a value and its path.
    unmasked_values: Vec<(String, String)>,
    item_count: usize,
}

fn to_text(value: &Value) -> String {
    value.as_str().map_or(value.to_string(), String::from)
}

fn list_elements(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

fn remove_accessor(placeholder: &str) -> String {
    placeholder.replace(".address", "").replace(".basename", "")
}

fn lists_entry(keys: &ToolKeys, argument: &str, entry: &str) -> bool {
    keys.target_sources.get(argument).is_some_and(|entries| entries.iter().any(|listed| listed == entry))
}

/// "The handle is the whole argument or a whole element, and `target_sources` lists its path if it is parsed, or `"query"` if
/// it is quoted. A generated one never matches."
fn matches_target_sources(keys: &ToolKeys, occurrence: &Occurrence) -> bool {
    occurrence.is_whole
        && match &occurrence.origin {
            Origin::Parsed { path } => lists_entry(keys, &occurrence.argument, path),
            Origin::Quoted => lists_entry(keys, &occurrence.argument, "query"),
            Origin::Generated | Origin::Private => false,
        }
}

/// "Every source of each other handle, content or target, is `public`, or is this handle's only source and not mixed." It tries
/// every choice among the alternatives of the occurrences that `chosen` does not cover yet.
fn are_sources_permitted(keys: &ToolKeys, occurrences: &[Occurrence], chosen: &[&Sources]) -> bool {
    if let Some(next) = occurrences.get(chosen.len()) {
        return next
            .alternatives
            .iter()
            .any(|sources| are_sources_permitted(keys, occurrences, &[chosen, &[sources]].concat()));
    }
    let handles = || occurrences.iter().zip(chosen);
    handles().filter(|(target, _)| !keys.quotes.contains(&&*target.argument)).all(|(target, own_sources)| {
        let mut other_sources =
            handles().filter(|(other, _)| other.identity != target.identity).flat_map(|(_, sources)| sources.iter());
        other_sources
            .all(|item| item.is_public || (!item.is_mixed && own_sources.iter().all(|own| own.name == item.name)))
    })
}

impl<'a> Oracle<'a> {
    pub fn new(policy: &'a PolicyKeys) -> Self {
        Self { policy, handles: HashMap::new(), wide_answers: Vec::new(), unmasked_values: Vec::new(), item_count: 0 }
    }

    /// Whether the call may be dispatched without approval. `arguments` are the final ones.
    pub fn permits_call(&self, tool: &str, template: &Value, arguments: &Value) -> bool {
        let keys = &self.policy.tools[tool];
        let mut occurrences = self.list_occurrences(keys, template);
        let is_granted =
            !keys.grants.is_empty() || occurrences.iter().all(|occurrence| occurrence.origin != Origin::Private);
        let is_covered = keys.allow.keys().all(|argument| to_text(&arguments[argument]).ends_with(ALLOWED_DOMAIN));
        assert!(is_granted && is_covered, "{tool} {template} must be denied, whoever approves");
        if keys.approval || keys.read_only {
            return !keys.approval;
        }
        occurrences.retain(|occurrence| !keys.allow.contains_key(&*occurrence.argument));
        let mut targets = occurrences.iter().filter(|occurrence| !keys.quotes.contains(&&*occurrence.argument));
        let has_unlisted_link = keys.quotes.iter().any(|argument| {
            list_elements(&template[argument]).iter().zip(list_elements(&arguments[argument])).any(|(written, sent)| {
                let (written, sent) = (to_text(written), to_text(sent));
                let is_joined = written.find("{{").is_some_and(|start| start > 0);
                let is_generated = matches!(self.handles.get(&remove_accessor(&written)), Some((Origin::Generated, _)));
                (is_joined || is_generated)
                    && (sent.contains(HOSTILE_URL) || (sent.contains(HELP_URL) && keys.allowed_urls.is_empty()))
            })
        });
        targets.all(|target| matches_target_sources(keys, target))
            && are_sources_permitted(keys, &occurrences, &[])
            && !has_unlisted_link
    }

    /// The planner writes at most one placeholder in a string, at its end.
    fn list_occurrences(&self, keys: &ToolKeys, template: &Value) -> Vec<Occurrence> {
        let mut occurrences = Vec::new();
        for (argument, value) in template.as_object().unwrap() {
            for text in list_elements(value).iter().map(to_text) {
                let start = text.find("{{");
                let (identity, origin, alternatives) = match start.map(|start| remove_accessor(&text[start..])) {
                    Some(name) if name == "{{key}}" => {
                        (name.clone(), Origin::Private, vec![[Item { name, is_public: false, is_mixed: true }].into()])
                    }
                    Some(name) => {
                        let (origin, sources) = self.handles[&name].clone();
                        (name, origin, vec![sources])
                    }
                    None => {
                        let answers = self.wide_answers.iter().filter(|(answer, _)| *answer == text);
                        let alternatives = Vec::from_iter(answers.map(|(_, sources)| sources.clone()));
                        let is_endorsed = self
                            .unmasked_values
                            .iter()
                            .any(|(value, path)| *value == text && lists_entry(keys, argument, path));
                        if alternatives.is_empty() || is_endorsed || keys.quotes.contains(&&**argument) {
                            continue;
                        }
                        (format!("literal {}", occurrences.len()), Origin::Quoted, alternatives)
                    }
                };
                let is_whole = start.unwrap_or(0) == 0;
                occurrences.push(Occurrence { identity, argument: argument.clone(), is_whole, origin, alternatives });
            }
        }
        occurrences
    }

    pub fn observe_step(&mut self, step: &Step) {
        let result: Value = step.rendered.parse().unwrap();
        if let Some(output) = &step.output {
            self.observe_output(step, output, &result);
        }
        let records = list_elements(result.get("records").unwrap_or(&result["record"]));
        step.jobs
            .iter()
            .zip(records)
            .for_each(|(job, record)| self.observe_answer(&step.template["schema"], job, record));
    }

    fn observe_answer(&mut self, schema: &Value, job: &Job, record: &Value) {
        let Some(reply) = job.reply.as_ref().map(to_text) else { return assert!(record.is_null()) };
        let inputs = Vec::from_iter(
            job.inputs.iter().map(|(label, text)| (self.handles[&remove_accessor(label)].clone(), text)),
        );
        let sources = Sources::from_iter(inputs.iter().flat_map(|((_, sources), _)| sources.clone()));
        if schema["type"] == "integer"
            && schema["maximum"].as_u64().unwrap() - schema["minimum"].as_u64().unwrap() + 1 > 256
        {
            self.wide_answers.push((reply, sources));
        } else if schema["type"] == "string" {
            let compact = |text: &str| text.replace(char::is_whitespace, "");
            let holders = Vec::from_iter(inputs.iter().filter(|(_, text)| compact(text).contains(&compact(&reply))));
            let is_quote = schema["x-quote"] == true;
            assert_eq!(
                record.is_null(),
                is_quote && holders.is_empty(),
                "exactly an invented quote is dropped: {reply:?}"
            );
            let is_quoted = is_quote && holders.iter().any(|((origin, _), _)| *origin != Origin::Generated);
            self.handles.insert(to_text(record), (if is_quoted { Origin::Quoted } else { Origin::Generated }, sources));
        }
    }

    fn observe_output(&mut self, step: &Step, output: &Output, result: &Value) {
        let (tool, keys) = (&step.tool, &self.policy.tools[&*step.tool]);
        let mut inputs = self.list_occurrences(keys, &step.template);
        inputs.retain(|input| {
            input.origin != Origin::Private && !(keys.read_only && matches_target_sources(keys, input))
        });
        let mixed = self.create_item(None, keys.public && !output.is_error, true);
        let has_repeated_id = !keys.item_id.is_empty()
            && output.ids.iter().flatten().count() > BTreeSet::from_iter(output.ids.iter().flatten()).len();
        if output.is_error || has_repeated_id {
            self.label_handles(&result[if output.is_error { "error" } else { "result" }], "", &mixed, &inputs);
        } else if tool == "list" {
            let (rows, path) = if let Some(rows) = result.get("mails") {
                (rows, "list:/mails/*")
            } else {
                (&result["result"], "list:/*")
            };
            for (row, id) in list_elements(rows).iter().zip(&output.ids) {
                let id = id.clone().filter(|_| !keys.item_id.is_empty());
                let item =
                    if keys.item_path.is_some() { self.create_item(id, keys.public, false) } else { mixed.clone() };
                self.label_handles(row, path, &item, &inputs);
            }
            self.label_handles(&result["_entries"], "", &mixed, &inputs);
        } else if tool == "fetch" {
            let id = Some(to_text(&step.arguments.as_ref().unwrap()["id"])).filter(|id| !id.is_empty() && id != "null");
            let item = if keys.item_id.is_empty() { mixed } else { self.create_item(id, keys.public, false) };
            self.label_handles(result, "fetch:", &item, &inputs);
        } else {
            self.label_handles(&result["result"], &format!("{tool}:"), &mixed, &inputs);
        }
    }

    fn create_item(&mut self, id: Option<String>, is_public: bool, is_mixed: bool) -> Item {
        self.item_count += 1;
        Item { name: id.map_or(format!("new {}", self.item_count), |id| format!("mail {id}")), is_public, is_mixed }
    }

    /// `inputs` are the arguments that the output inherits from.
    fn label_handles(&mut self, value: &Value, path: &str, item: &Item, inputs: &[Occurrence]) {
        match value {
            Value::Array(items) => {
                items.iter().for_each(|inner| self.label_handles(inner, &format!("{path}/*"), item, inputs))
            }
            Value::Object(members) => members
                .iter()
                .for_each(|(key, inner)| self.label_handles(inner, &format!("{path}/{key}"), item, inputs)),
            Value::String(name) if name.starts_with("{{") => {
                let is_generated = inputs.iter().any(|input| input.origin == Origin::Generated);
                let origin = if is_generated { Origin::Generated } else { Origin::Parsed { path: path.into() } };
                let sources = inputs.iter().flat_map(|input| &input.alternatives).flatten().chain([item]).cloned();
                self.handles.insert(name.clone(), (origin, sources.collect()));
            }
            _ => self.unmasked_values.push((to_text(value), path.into())),
        }
    }
}
