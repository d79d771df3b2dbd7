// Appended to a source to read its kernels' signatures back as mangled names. It emits no code.
// Every name is reserved, because the source's macros are still defined here.
namespace __cuda_safe {

// A fact is size << 32 | alignment << 8 | flags | class. signature.rs decodes it.
template <unsigned long long...> struct __facts {};
template <class _Facts, class... _Parameters> struct __signature {};
template <class _Signature> __global__ void __report();

template <unsigned long long _Value> struct __is { enum : unsigned long long { __value = _Value }; };

template <class _Type> struct __class : __is<__is_enum(_Type) ? 5 : 0> {};
template <class _Type> struct __class<_Type*> : __is<2> {};
template <> struct __class<signed char> : __is<1> {};
template <> struct __class<short> : __is<1> {};
template <> struct __class<int> : __is<1> {};
template <> struct __class<long> : __is<1> {};
template <> struct __class<long long> : __is<1> {};
template <> struct __class<unsigned char> : __is<2> {};
template <> struct __class<unsigned short> : __is<2> {};
template <> struct __class<unsigned int> : __is<2> {};
template <> struct __class<unsigned long> : __is<2> {};
template <> struct __class<unsigned long long> : __is<2> {};
template <> struct __class<float> : __is<3> {};
template <> struct __class<double> : __is<3> {};
template <> struct __class<bool> : __is<4> {};
template <> struct __class<char> : __is<5> {};
template <> struct __class<wchar_t> : __is<5> {};
template <> struct __class<char16_t> : __is<2> {};
template <> struct __class<char32_t> : __is<2> {};

// `void` and incomplete types have size 0.
template <class _Type, class = char> struct __layout : __is<0> {};
template <class _Type> struct __layout<_Type, decltype((void)sizeof(_Type), char())>
    : __is<(1ull * sizeof(_Type) << 32) | (1ull * alignof(_Type) << 8) | __class<_Type>::__value> {};

template <class _Type> struct __pointee : __is<16 | __layout<_Type>::__value> {};
template <class _Type> struct __pointee<const _Type> : __is<32 | __pointee<_Type>::__value> {};
template <class _Type> struct __pointee<volatile _Type> : __pointee<_Type> {};
template <class _Type> struct __pointee<const volatile _Type> : __pointee<const _Type> {};

template <class _Type> struct __fact : __layout<_Type> {};
template <class _Type> struct __fact<_Type*> : __pointee<_Type> {};
template <class _Type> struct __fact<_Type&> : __pointee<_Type> {};

template <class... _Parameters>
__device__ __signature<__facts<__fact<_Parameters>::__value...>, _Parameters...>
__describe(int, void (*)(_Parameters...));

}
