//! Stock reservations in MySQL that never oversell and never falsely sell out.
