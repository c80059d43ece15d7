//! Which module of a crate names an item of which other, read from its source.
//!
//! Only paths count. A method call has none, so an `impl` block away from its type can hide a use.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use proc_macro2::{Span, TokenStream, TokenTree};
use syn::visit::{self, Visit};
use syn::{Attribute, Item, UseTree, Visibility};

/// A path's segments. A module's own start below the crate's root, so the root's are none.
pub type Segments = Vec<String>;

/// One place where a module names an item that another defines.
pub struct Import {
    pub from: Segments,
    pub to: Segments,
    /// `FILE:LINE`
    pub place: String,
}

pub struct Crate {
    pub root_file: String,
    modules: BTreeMap<Segments, Module>,
}

#[derive(Default)]
struct Module {
    file: PathBuf,
    items: BTreeSet<String>,
    /// What each `use` brings into scope.
    aliases: BTreeMap<String, Segments>,
    /// Those of them that only its own descendants can see.
    private_aliases: BTreeSet<String>,
    globs: Vec<Segments>,
    /// Every path that it names, but for its re-exports, with the line.
    paths: Vec<(Segments, usize)>,
}

/// Where a path leads.
enum Target {
    Module(Segments),
    ItemOf(Segments),
}

/// Globs may import each other, so the search for a name has to be cut off.
const MOST_HOPS: usize = 8;

impl Crate {
    pub fn parse(base: &Path, root_file: &str) -> Self {
        let mut parsed = Self { root_file: root_file.to_owned(), modules: BTreeMap::new() };
        let root = Path::new(root_file);
        parsed.add(base, Vec::new(), root, root.parent().unwrap(), &items_of(&base.join(root)));
        parsed
    }

    pub fn modules(&self) -> impl Iterator<Item = &Segments> {
        self.modules.keys()
    }

    pub fn imports(&self) -> Vec<Import> {
        let mut imports = Vec::new();
        for (from, module) in &self.modules {
            for (path, line) in &module.paths {
                if let Some(Target::ItemOf(to)) = self.resolve(from, path, MOST_HOPS)
                    && to != *from
                {
                    imports.push(Import { from: from.clone(), to, place: format!("{}:{line}", module.file.display()) });
                }
            }
        }
        imports
    }

    /// Adds a module whose children's files are in `folder`.
    fn add(&mut self, base: &Path, name: Segments, file: &Path, folder: &Path, items: &[Item]) {
        let mut module = Module { file: file.to_owned(), ..Module::default() };
        for item in items {
            let (attributes, defined) = heading(item);
            if is_for_tests(attributes) {
                continue;
            }
            let Item::Mod(child) = item else {
                module.items.extend(defined.map(ToString::to_string));
                module.visit_item(item);
                continue;
            };
            let (name, folder) = (joined(&name, &[child.ident.to_string()]), folder.join(child.ident.to_string()));
            if let Some((_, items)) = &child.content {
                self.add(base, name, file, &folder, items);
            } else {
                let beside = folder.with_extension("rs");
                let file = if base.join(&beside).exists() { beside } else { folder.join("mod.rs") };
                self.add(base, name, &file, &folder, &items_of(&base.join(&file)));
            }
        }
        self.modules.insert(name, module);
    }

    /// Follows `path` from the module `at`, through re-exports. `None` if it is not this crate's.
    fn resolve(&self, at: &[String], path: &[String], hops: usize) -> Option<Target> {
        let Some((first, rest)) = path.split_first() else {
            return Some(Target::Module(at.to_vec()));
        };
        let module = &self.modules[at];
        let child = joined(at, &path[..1]);
        // A function may have the name of a module, but no segment can follow it.
        let is_item = module.items.contains(first) && (rest.is_empty() || !self.modules.contains_key(&child));
        match first.as_str() {
            "crate" => self.resolve_inside(&[], rest, hops),
            "self" => self.resolve_inside(at, rest, hops),
            "super" => self.resolve_inside(at.split_last()?.1, rest, hops),
            _ if is_item => Some(Target::ItemOf(at.to_vec())),
            _ if self.modules.contains_key(&child) && !(rest.is_empty() && module.aliases.contains_key(first)) => {
                self.resolve_inside(&child, rest, hops)
            }
            _ if module.aliases.contains_key(first) => {
                self.resolve(at, &joined(&module.aliases[first], rest), hops.checked_sub(1)?)
            }
            _ => module.globs.iter().filter(|glob| glob.first() != Some(first)).find_map(|glob| {
                let hops = hops.checked_sub(1)?;
                let Target::Module(source) = self.resolve(at, glob, hops)? else {
                    return None;
                };
                let is_hidden = self.modules[&source].private_aliases.contains(first) && !at.starts_with(&source);
                if is_hidden { None } else { self.resolve(&source, path, hops) }
            }),
        }
    }

    /// The same where `at` is known to hold the path: a name that cannot be found there was made
    /// by one of its macros, or is a glob's `*`.
    fn resolve_inside(&self, at: &[String], path: &[String], hops: usize) -> Option<Target> {
        let is_passed_on = path.first().is_some_and(|name| self.modules[at].aliases.contains_key(name));
        self.resolve(at, path, hops).or_else(|| (!is_passed_on).then(|| Target::ItemOf(at.to_vec())))
    }
}

impl Module {
    fn add_use(&mut self, prefix: &[String], tree: &UseTree, is_export: bool) {
        let (name, alias, span) = match tree {
            UseTree::Path(path) => {
                return self.add_use(&joined(prefix, &[path.ident.to_string()]), &path.tree, is_export);
            }
            UseTree::Group(group) => return group.items.iter().for_each(|tree| self.add_use(prefix, tree, is_export)),
            UseTree::Name(name) => (name.ident.to_string(), None, name.ident.span()),
            UseTree::Rename(new) => (new.ident.to_string(), Some(new.rename.to_string()), new.ident.span()),
            UseTree::Glob(glob) => ("*".to_owned(), None, glob.star_token.span),
        };
        let path = if name == "self" { prefix.to_vec() } else { joined(prefix, &[name]) };
        match alias.or(path.last().cloned()) {
            Some(alias) if alias != "*" => {
                self.private_aliases.extend((!is_export).then(|| alias.clone()));
                self.aliases.insert(alias, path.clone());
            }
            _ => self.globs.push(prefix.to_vec()),
        }
        if !is_export {
            self.add_path(path, span);
        }
    }

    fn add_path(&mut self, path: Segments, span: Span) {
        self.paths.push((path, span.start().line));
    }

    /// A macro's input need not be Rust, so any run of `name::name` in it is taken for a path.
    fn add_tokens(&mut self, tokens: TokenStream) {
        let (mut colons, mut is_member) = (0, false);
        let mut open: Option<usize> = None;
        for token in tokens {
            match (&token, open) {
                (TokenTree::Punct(mark), _) if mark.as_char() == ':' => {
                    colons += 1;
                    continue;
                }
                (TokenTree::Ident(name), Some(at)) if colons == 2 => self.paths[at].0.push(name.to_string()),
                (TokenTree::Ident(name), _) if !is_member => {
                    open = Some(self.paths.len());
                    self.add_path(vec![name.to_string()], name.span());
                }
                (TokenTree::Group(group), _) => {
                    open = None;
                    self.add_tokens(group.stream());
                }
                _ => open = None,
            }
            (colons, is_member) = (0, matches!(token, TokenTree::Punct(mark) if mark.as_char() == '.'));
        }
    }
}

impl Visit<'_> for Module {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.add_use(&[], &item.tree, !matches!(item.vis, Visibility::Inherited));
    }

    fn visit_path(&mut self, path: &syn::Path) {
        if path.leading_colon.is_none() {
            let segments = path.segments.iter().map(|segment| segment.ident.to_string());
            self.add_path(segments.collect(), path.segments[0].ident.span());
        }
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.visit_path(&call.path);
        self.add_tokens(call.tokens.clone());
    }

    fn visit_meta_list(&mut self, attribute: &syn::MetaList) {
        self.add_tokens(attribute.tokens.clone());
    }

    fn visit_impl_item_fn(&mut self, method: &syn::ImplItemFn) {
        if !is_for_tests(&method.attrs) {
            visit::visit_impl_item_fn(self, method);
        }
    }

    fn visit_visibility(&mut self, _: &Visibility) {}
}

fn items_of(file: &Path) -> Vec<Item> {
    let text = fs::read_to_string(file).unwrap_or_else(|error| panic!("{}: {error}", file.display()));
    syn::parse_file(&text).unwrap_or_else(|error| panic!("{}: {error}", file.display())).items
}

/// An item's attributes, and the name that it defines.
fn heading(item: &Item) -> (&[Attribute], Option<&syn::Ident>) {
    match item {
        Item::Const(item) => (&item.attrs, Some(&item.ident)),
        Item::Enum(item) => (&item.attrs, Some(&item.ident)),
        Item::Fn(item) => (&item.attrs, Some(&item.sig.ident)),
        Item::Impl(item) => (&item.attrs, None),
        Item::Macro(item) => (&item.attrs, item.ident.as_ref()),
        Item::Mod(item) => (&item.attrs, None),
        Item::Static(item) => (&item.attrs, Some(&item.ident)),
        Item::Struct(item) => (&item.attrs, Some(&item.ident)),
        Item::Trait(item) => (&item.attrs, Some(&item.ident)),
        Item::Type(item) => (&item.attrs, Some(&item.ident)),
        Item::Union(item) => (&item.attrs, Some(&item.ident)),
        Item::Use(item) => (&item.attrs, None),
        _ => (&[], None),
    }
}

fn is_for_tests(attributes: &[Attribute]) -> bool {
    let mut lists = attributes.iter().filter_map(|attribute| attribute.meta.require_list().ok());
    lists.any(|list| list.path.is_ident("cfg") && list.tokens.to_string() == "test")
}

fn joined(first: &[String], second: &[String]) -> Segments {
    [first, second].concat()
}
