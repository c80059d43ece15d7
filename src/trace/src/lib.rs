//! Trace events and their forms.
