//! A contract compiled to an NFA over tokens. Arrays are unrolled, so a state needs no stack.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::Value;

use super::token::{Token, TokenState};
use crate::contract::shape::{Node, Property, Shape};

pub enum Step {
    End,
    Fork(Vec<usize>),
    /// A token, and the index of the step that follows it.
    Token(Token, usize),
}

pub struct Program {
    pub steps: Vec<Step>,
    pub start: usize,
}

impl Program {
    pub fn compile(root: &Node) -> Self {
        let mut builder = ProgramBuilder { steps: vec![Step::End], literals: HashMap::new() };
        let start = builder.add_value(root, 0);
        Self { steps: builder.steps, start }
    }

    /// Adds a thread for each token reachable from `step_index` without input. Returns whether the end is reachable
    /// too.
    pub(super) fn add_threads(&self, step_index: usize, threads: &mut Vec<(usize, TokenState)>) -> bool {
        let (mut next, mut pending, mut is_accepting) = (Some(step_index), Vec::new(), false);
        while let Some(step_index) = next {
            match &self.steps[step_index] {
                Step::End => is_accepting = true,
                Step::Fork(targets) => pending.extend(targets),
                Step::Token(token, _) => threads.push((step_index, token.get_initial_state())),
            }
            next = pending.pop();
        }
        is_accepting
    }
}

/// Builds in reverse: each method takes the index of the `next` step, and returns the index of its own first step.
struct ProgramBuilder {
    steps: Vec<Step>,
    /// The serialized values of each enum node, shared by the unrolled items of an array.
    literals: HashMap<*const Node, Arc<[String]>>,
}

impl ProgramBuilder {
    fn push_step(&mut self, step: Step) -> usize {
        self.steps.push(step);
        self.steps.len() - 1
    }

    fn add_literal(&mut self, text: &str, next: usize) -> usize {
        self.push_step(Step::Token(Token::Text([text.into()].into()), next))
    }

    fn add_value(&mut self, node: &Node, next: usize) -> usize {
        let token = match &node.shape {
            Shape::Enum(values) => {
                let literals = self.literals.entry(node).or_insert_with(|| {
                    let mut literals: Vec<_> = values.iter().map(Value::to_string).collect();
                    literals.sort();
                    literals.into()
                });
                Token::Text(literals.clone())
            }
            // Allows two fraction digits, as in amounts of money, even where `multipleOf` needs fewer.
            Shape::Number(range) => Token::Number(range.rescale_to(if range.is_integer { 0 } else { 2 })),
            Shape::Date => return self.add_quoted(Token::Date, next),
            // The pattern is not enforced here: that would make the model alter a text until it matches.
            Shape::Quote(rules) => {
                let content = self.push_step(Step::Token(Token::Quote(rules.lengths.clone()), next));
                return self.add_literal("\"", content);
            }
            Shape::Object(properties) => return self.add_object(properties, next),
            Shape::Union(branches) => {
                let starts = branches.iter().map(|branch| self.add_value(branch, next)).collect();
                return self.push_step(Step::Fork(starts));
            }
            Shape::Array(array) => {
                let close = self.add_literal("]", next);
                let items = array.iter_items().enumerate().rfold(close, |next_item, (item_index, item)| {
                    let value = self.add_value(item, next_item);
                    let item = if item_index == 0 { value } else { self.add_literal(", ", value) };
                    if item_index < array.min { item } else { self.push_step(Step::Fork(vec![item, close])) }
                });
                return self.add_literal("[", items);
            }
        };
        self.push_step(Step::Token(token, next))
    }

    fn add_quoted(&mut self, token: Token, next: usize) -> usize {
        let close = self.add_literal("\"", next);
        let content = self.push_step(Step::Token(token, close));
        self.add_literal("\"", content)
    }

    fn add_object(&mut self, properties: &[Property], next: usize) -> usize {
        // Each field has two entry steps: as the first field of the object, and after a comma.
        let mut entries = [self.add_literal("}", next); 2];
        for property in properties.iter().rev() {
            let value = self.add_value(&property.node, entries[1]);
            let key = self.add_literal(&format!("{}: ", Value::from(property.name.as_str())), value);
            for (entry, present) in entries.iter_mut().zip([key, self.add_literal(", ", key)]) {
                *entry = if property.required { present } else { self.push_step(Step::Fork(vec![present, *entry])) };
            }
        }
        self.add_literal("{", entries[0])
    }
}
